# PPO whose critic also sees the global state.
defaults: [ppo, _self_]

name: mappo
critic: central
