# PPO whose critic also sees the global state, with the value loss of Yu et al. (2022).
defaults: [ppo, _self_]

name: mappo
critic: central
normalise_values: true
value_clip: 0.2
huber_delta: 10
