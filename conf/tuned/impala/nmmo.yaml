# @package _global_
agent:
  critic: shared
  gamma: 0.95
  lr: 1e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.2
  unroll_length: 8
  batch_size: 32
  entropy_coef: 0.003
