# @package _global_
defaults:
  - override /agent: ppo
  - override /env: atari
  - override /tuned: none

total_steps: 3_000 # within the third rollout, so that both sides end on it
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
env: {game: pong}
agent:
  lr: 3e-4
  num_envs: 8
  unroll_length: 128
  epochs: 4
  batch_size: 256
  critic: shared
  network: {convolutions: nature, hidden: [512], activation: relu}
