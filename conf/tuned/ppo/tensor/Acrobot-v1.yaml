# @package _global_
defaults: [/tuned/ppo/gym/Acrobot-v1, _self_]
