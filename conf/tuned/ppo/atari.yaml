# @package _global_
agent:
  critic: shared
  lr: 2.5e-4
  lr_decay_steps: ${total_steps}
  clip: 0.1
