# @package _global_
agent:
  epsilon_steps: 2_000
