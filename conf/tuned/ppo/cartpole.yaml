# @package _global_
agent:
  lr: 5e-4
  entropy_coef: 0
  normalise_obs: true
  normalise_rewards: true
