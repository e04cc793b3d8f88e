# @package _global_
defaults: [/tuned/ppo/nmmo/protect_the_king, _self_]
