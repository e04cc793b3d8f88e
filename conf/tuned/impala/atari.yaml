# @package _global_
agent:
  critic: shared
  lr: 6e-4
  lr_decay_steps: ${total_steps}
  unroll_length: 20
