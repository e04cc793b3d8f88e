# @package _global_
defaults:
  - override /agent: dqn
  - override /env: atari
  - override /tuned: none

total_steps: 700
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
env: {game: breakout}
agent:
  lr: 1e-4
  num_envs: 1
  batch_size: 32
  buffer_size: 10_000
  learning_starts: 100
  update_every: 4
  target_every: 250
  epsilon_start: 0.05
  epsilon_end: 0.05
  double: false
  dueling: false
  n_step: 1
  network: {convolutions: nature, hidden: [512], activation: relu}
