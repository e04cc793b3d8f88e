# Twin delayed DDPG. Noises are deviations, for actions scaled to [-1, 1].
defaults: [base/twin_critic, _self_]

name: td3
schema: rlplat.algorithms.td3.Td3Config
loss: rlplat.algorithms.td3.Td3
policy_delay: 2 # updates of the critics for each one of the actor and the targets
exploration_noise: 0.1
target_noise: 0.2
target_noise_clip: 0.5
