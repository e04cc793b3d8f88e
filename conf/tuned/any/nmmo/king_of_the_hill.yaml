# @package _global_
env:
  agents: 32
  map_size: 40
  horizon: 256
  heads: [Move, Attack]
  # On the game's own reward, the bots have won before a team ever meets the hill.
  reward: {win: 1, damage_dealt: 0.01, eat_food: 0.02, go_farthest: 0.1}
total_steps: 60_000
eval: {episodes: 20, every: 0}
checkpoint: {every: 25_000}
