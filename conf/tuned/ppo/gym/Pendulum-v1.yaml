# @package _global_
total_steps: 200_000
eval: {episodes: 100, every: 100_000}
agent:
  num_envs: 16
  epochs: 8
  gamma: 0.95
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  entropy_coef: 0
  normalise_obs: true
  normalise_rewards: true
