# @package _global_
total_steps: 20_000
eval: {episodes: 100, every: 10_000}
checkpoint: {every: 10_000}
agent:
  gamma: 0.98
  lr: 2e-3
  critic_lr: 2e-3
  tau: 0.01
  batch_size: 128
  network: {hidden: [64, 64]}
