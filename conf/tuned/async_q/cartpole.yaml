# @package _global_
total_steps: 600_000
eval: {every: 100_000}
checkpoint: {every: 100_000}
agent:
  num_envs: 32
  unroll_length: 8
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.01
  reward_scale: 0.1
  target_every: 20
  epsilon_steps: 100_000
