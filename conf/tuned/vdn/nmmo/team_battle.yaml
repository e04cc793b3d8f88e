# @package _global_
total_steps: 100_000
agent:
  recurrent: false
  group_size: 2
  num_envs: 8
  batch_size: 48
  buffer_size: 80_000
  lr: 7e-4
  lr_final_fraction: 0.05
  learning_starts: 500
  update_unit: steps
  update_every: 7
  target_every: 100
  epsilon_end: 0.02
  epsilon_steps: 12_000
