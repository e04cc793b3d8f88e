# @package _global_
total_steps: 250_000
eval: {episodes: 100, every: 100_000}
agent:
  num_envs: 16
  lr_decay_steps: ${total_steps}
  entropy_coef: 0
  normalise_obs: true
  normalise_rewards: true
