# @package _global_
agent:
  critic: shared
  entropy_coef: 1e-3
  lr: 2.5e-4
  batch_size: 64
