# @package _global_
total_steps: 160_000
eval: {episodes: 50, every: 0, greedy: false}
agent:
  num_envs: 16
  unroll_length: 24
  batch_size: 384
  epochs: 3
  gamma: 0.97
  gae_lambda: 0.8
  entropy_coef: 0.02
  lr: 1e-3
  lr_final_fraction: 0.2
