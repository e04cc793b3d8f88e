# @package _global_
defaults: [/tuned/ppo/gym/Pendulum-v1, _self_]
