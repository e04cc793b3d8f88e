# @package _global_
env:
  agents: 16
  map_size: 32
  systems: [terrain, resource, combat, progression]
  heads: [Move, Attack]
  # On the game's own reward, a team learns to hide until the draw.
  reward: {win: 1, player_kill: 1, damage_dealt: 0.02, eat_food: 0.02, go_farthest: 0.03}
total_steps: 100_000
eval: {episodes: 50, every: 0}
checkpoint: {every: 25_000}
