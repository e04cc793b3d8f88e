# Neural MMO 2.1.2. These values are its default game.
name: nmmo
schema: rlplat.config.NmmoConfig
adapter: rlplat.envs.nmmo.game.NmmoGame
agents: 128
team_size: 8
horizon: 1024 # ticks
map_size: 128 # playable tiles on a side
maps: 64 # to train on; evaluation has as many others
systems: all # or a list, such as [terrain, resource]
heads: [Move] # what is learnt: all, or a list such as [Move, Attack, Use.InventoryItem]
view_radius: 4 # tiles that an agent sees in each direction, at most 7
auto_install: true # false forbids building the simulator on first use
clip_rewards: false
