# @package _global_
defaults: [/tuned/dqn/cartpole, _self_]

total_steps: 50_000
agent:
  quantiles: 10
  huber: true
  update_every: 8
  epsilon_steps: 8_000
  reward_scale: 1
  normalise_obs: true
