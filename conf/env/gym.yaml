defaults: [base/library, _self_]

name: gym
adapter: rlplat.envs.adapters.gym.GymGame
id: ??? # a Gymnasium id, or module:Name-v0
