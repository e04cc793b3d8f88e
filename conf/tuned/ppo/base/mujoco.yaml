# @package _global_
total_steps: 1_000_000
eval: {every: 200_000}
checkpoint: {every: 100_000}
agent:
  unroll_length: 256
  batch_size: 128
  epochs: 10
  lr: 3e-4
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0
  entropy_coef: 0
  normalise_obs: true
  normalise_rewards: true
