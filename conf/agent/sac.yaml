# Soft actor-critic: a squashed Gaussian, twin critics and a learnt temperature.
defaults: [base/twin_critic, _self_]

name: sac
schema: rlplat.algorithms.sac.SacConfig
loss: rlplat.algorithms.sac.Sac
alpha: 0.2 # the temperature: its first value, if it is learnt
learn_alpha: true
alpha_lr: 1e-3
target_entropy: -1 # for each number in an action
