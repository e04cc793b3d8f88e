# @package _global_
defaults:
  - override /agent: impala
  - override /env: atari
  - override /tuned: none

total_steps: 9_600
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
env: {game: pong}
agent:
  lr: 3e-4
  unroll_length: 20
  batch_size: 8
  critic: shared
  network: {convolutions: nature, hidden: [512], activation: relu}
