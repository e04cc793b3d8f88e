# @package _global_
env: {agents: 32, map_size: 40, horizon: 256, heads: [Move, Attack]}
total_steps: 50_000
eval: {episodes: 20, every: 0}
checkpoint: {every: 25_000}
