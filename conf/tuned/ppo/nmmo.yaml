# @package _global_
agent:
  critic: shared
  gamma: 0.95
  gae_lambda: 0.8
  unroll_length: 32
  epochs: 2
  lr_decay_steps: ${total_steps}
