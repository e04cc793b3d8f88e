# 84x84 grey frames, four stacked, each action held for four frames, FIRE pressed at the start.
name: atari
schema: rlplat.config.AtariConfig
adapter: rlplat.envs.adapters.atari.AtariCopies
game: pong # space_invaders, SpaceInvaders and ALE/SpaceInvaders-v5 all work
sticky_actions: 0 # the chance that the last action is repeated: 0 as in -v4, 0.25 as in -v5
noop_max: 30 # idle frames at the start of a game, at most
max_frames: 108_000
fire_after_life: true # the step after a lost life presses FIRE, which some games wait for
# These two shape learning only. Scores are always raw, and of whole games.
episodic_life: true
clip_rewards: true
