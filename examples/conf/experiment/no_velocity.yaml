# @package _global_
defaults:
  - override /agent: ppo
  - override /env: cartpole

total_steps: 200_000
env:
  wrappers:
    - _target_: no_velocity.NoVelocity
agent:
  recurrent: true
