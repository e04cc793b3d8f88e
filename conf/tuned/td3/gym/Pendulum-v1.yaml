# @package _global_
defaults: [/tuned/sac/gym/Pendulum-v1, _self_]
