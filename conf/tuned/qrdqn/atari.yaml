# @package _global_
defaults: [/tuned/dqn/atari, _self_]
