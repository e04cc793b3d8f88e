# @package _global_
total_steps: 600_000
eval: {episodes: 100, every: 50_000}
checkpoint: {every: 50_000}
