# The QMIX paper's two-step game.
defaults: [pettingzoo, _self_]

name: two_step
id: rlplat.envs.tasks.two_step
shared_reward: true
