# @package _global_
defaults:
  - ppo_cartpole
  - override /env: envpool
  - _self_

total_steps: 307_200
env: {id: CartPole-v1}
