# @package _global_
defaults:
  - override /agent: ppo
  - override /env: cartpole
  - override /tuned: none

total_steps: 163_840
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
agent:
  lr: 3e-4
  num_envs: 8
  unroll_length: 128
  epochs: 4
  batch_size: 256
  critic: separate
  network: {hidden: [64, 64], activation: tanh}
