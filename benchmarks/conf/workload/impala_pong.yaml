# @package _global_
defaults:
  - override /agent: impala
  - override /env: atari
  - override /tuned: none

total_steps: 4_760 # within the 30th batch, so that both sides end on it
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
env: {game: pong}
agent:
  lr: 3e-4
  num_envs: 4 # in all; TorchBeast has an actor for each, and four by default
  unroll_length: 20
  batch_size: 8
  critic: shared
  network: {convolutions: nature, hidden: [512], activation: relu}
