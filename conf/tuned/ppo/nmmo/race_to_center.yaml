# @package _global_
total_steps: 3_000
eval: {episodes: 50, every: 0}
