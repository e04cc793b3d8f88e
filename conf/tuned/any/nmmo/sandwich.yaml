# @package _global_
env: {agents: 32, team_size: 4, map_size: 80, horizon: 640, heads: [Move, Attack]}
total_steps: 50_000
eval: {episodes: 10, every: 0}
checkpoint: {every: 25_000}
