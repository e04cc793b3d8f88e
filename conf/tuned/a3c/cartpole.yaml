# @package _global_
total_steps: 400_000
eval: {every: 100_000}
checkpoint: {every: 100_000}
agent:
  num_envs: 32
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  reward_scale: 0.1
  entropy_coef: 0.001
