# @package _global_
total_steps: 100_000
agent:
  learning_starts: 10_000
