defaults: [base/off_policy, _self_]

name: ddpg
schema: ddpg.DdpgConfig
loss: ddpg.Ddpg
critic_lr: 2e-3
tau: 0.01
noise: 0.2 # a deviation, for actions scaled to [-1, 1]
batch_size: 128
