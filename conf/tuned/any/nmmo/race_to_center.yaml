# @package _global_
env: {agents: 32, map_size: 40, horizon: 256}
total_steps: 12_000
eval: {episodes: 50, every: 0}
