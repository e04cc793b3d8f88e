# @package _global_
defaults: [/tuned/dqn/nmmo, _self_]
