# @package _global_
total_steps: 1_000_000
eval: {episodes: 200, every: 500_000}
checkpoint: {every: 500_000}
agent:
  num_envs: 256
  unroll_length: 50
  batch_size: 2048
  lr_decay_steps: ${total_steps}
  entropy_coef: 0
  normalise_obs: true
  normalise_values: true
