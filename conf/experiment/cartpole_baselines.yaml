# @package _global_
# Three agents with five seeds each: rlplat train +experiment=cartpole_baselines
defaults:
  - override /env: cartpole

total_steps: 50_000

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent: dqn,ppo,a3c
      seed: range(1,6)
