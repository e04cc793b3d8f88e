# @package _global_
defaults:
  - override /agent: dqn
  - override /env: cartpole
  - override /tuned: none

total_steps: 36_000
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
agent:
  lr: 1e-4
  num_envs: 1
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 200
  update_every: 4
  target_every: 250
  epsilon_start: 0.05
  epsilon_end: 0.05
  double: false
  dueling: false
  n_step: 1
  network: {hidden: [64, 64], activation: relu}
