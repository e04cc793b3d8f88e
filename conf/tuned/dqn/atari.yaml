# @package _global_
agent:
  lr: 1e-4
  adam_eps: 1.5e-4
  batch_size: 32
  buffer_size: 250_000
  learning_starts: 10_000
  target_every: 500
  epsilon_end: 0.01
  epsilon_steps: 100_000
