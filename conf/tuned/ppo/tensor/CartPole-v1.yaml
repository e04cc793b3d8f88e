# @package _global_
defaults: [/tuned/ppo/cartpole, _self_]
