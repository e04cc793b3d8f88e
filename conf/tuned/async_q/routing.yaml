# @package _global_
total_steps: 300_000
checkpoint: {every: 100_000}
agent:
  num_envs: 32
  unroll_length: 4
  n_step: 1
  lr: 3e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.01
  target_every: 20
  epsilon_steps: 50_000
  epsilon_end: 0.3
  epsilon_end_max: 0.6
