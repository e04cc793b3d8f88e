# @package _global_
total_steps: 300_000
checkpoint: {every: 100_000}
agent:
  num_envs: 32
  critic: shared
  lr: 2e-3
  lr_decay_steps: ${total_steps}
