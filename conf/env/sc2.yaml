# StarCraft II's minigames, through pysc2. The game is looked for in SC2PATH.
name: sc2
schema: rlplat.envs.adapters.sc2.config.Sc2Config
adapter: rlplat.envs.adapters.sc2.game.Sc2Game
map: MoveToBeacon
screen_size: 32 # pixels on a side
minimap_size: ${.screen_size}
screen_layers: # any of pysc2's feature layers, by name
  [visibility_map, player_relative, unit_type, selected, unit_hit_points, unit_hit_points_ratio, unit_density]
minimap_layers: [visibility_map, camera, player_relative, selected]
step_mul: 8 # game loops to an action
mock: false # true runs pysc2's test environment in place of the game
auto_install: true # false forbids installing pysc2 on first use
clip_rewards: false
