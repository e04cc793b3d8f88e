# @package _global_
defaults:
  - ppo_cartpole
  - override /env: envpool
  - _self_

total_steps: 409_600
env: {id: CartPole-v1}
