# @package _global_
env:
  agents: 16
  map_size: 32
  systems: [terrain, resource, combat, progression]
  heads: [Move, Attack]
total_steps: 100_000
eval: {episodes: 50, every: 0}
checkpoint: {every: 25_000}
