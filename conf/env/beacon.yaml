# A small screen task with an interface shaped like StarCraft II's. It is not StarCraft.
name: beacon
schema: rlplat.config.BeaconConfig
adapter: rlplat.envs.tasks.beacon.BeaconGame
size: 8 # pixels on a side
max_steps: 24
clip_rewards: false
