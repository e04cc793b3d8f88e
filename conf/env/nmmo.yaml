# Neural MMO 2.1.2. These values are its default game.
name: nmmo
schema: rlplat.config.NmmoConfig
adapter: rlplat.envs.adapters.nmmo.game.NmmoGame
game: survival # `survival`, `race_to_center`, `king_of_the_hill`, `team_battle`, `protect_the_king` or `sandwich`
agents: 128 # The number of agents
team_size: 8 # The agents in each team
horizon: 1024 # The time limit of an episode, in ticks
map_size: 128 # The playable tiles on a side of the map
maps: 64 # The number of maps to train on; evaluation has as many others
systems: all # The game systems that are on: `all` that the game has, or a list such as `[terrain, resource]`
heads: [Move] # The actions that are learnt: `all`, or a list such as `[Move, Attack, Use.InventoryItem]`
view_radius: 4 # How far an agent's picture of the tiles reaches in each direction, at most 7
observation: auto # `full` shows teams, targets and the task; `basic` is enough to survive by moving alone
shows: all # What else an agent sees: `all` that the game has the systems for, or a list of some of `scrub`, `hostiles` and `routes`
tasks: [] # Tasks in place of the game's own, such as `[{predicate: CountEvent, event: EAT_FOOD, N: 20}]`
reward: {} # The weights of the reward's terms, such as `env.reward.player_kill=0.5`
settings: {} # The simulator's own settings, such as `env.settings.DEATH_FOG_ONSET=64`
auto_install: true # Builds the simulator on first use
clip_rewards: false # Clips rewards to [-1, 1], for learning only
