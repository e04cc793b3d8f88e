# @package _global_
total_steps: 300_000
eval: {episodes: 50, every: 0, greedy: false}
agent:
  num_envs: 16
  unroll_length: 24
  batch_size: 768
  epochs: 3
  gamma: 0.98
  gae_lambda: 0.8
  entropy_coef: 0.015
  lr: 1e-3
  lr_final_fraction: 0.2
