# Neural MMO 2.1.2. These values are its default game.
name: nmmo
schema: rlplat.config.NmmoConfig
adapter: rlplat.envs.adapters.nmmo.game.NmmoGame
game: survival # race_to_center, king_of_the_hill, team_battle, protect_the_king or sandwich
agents: 128
team_size: 8
horizon: 1024 # ticks
map_size: 128 # playable tiles on a side
maps: 64 # to train on; evaluation has as many others
systems: all # that the game has; or a list, such as [terrain, resource]
heads: [Move] # what is learnt: all, or a list such as [Move, Attack, Use.InventoryItem]
view_radius: 4 # tiles that an agent sees in each direction, at most 7
observation: auto # full shows teams, targets and the task; basic is for surviving by moves alone
tasks: [] # in place of the game's own, such as [{predicate: CountEvent, event: EAT_FOOD, N: 20}]
reward: {} # weights, such as env.reward.player_kill=0.5
settings: {} # the simulator's own, such as env.settings.DEATH_FOG_ONSET=64
auto_install: true # false forbids building the simulator on first use
clip_rewards: false
