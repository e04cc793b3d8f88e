# @package _global_
defaults: [/tuned/ppo/nmmo/race_to_center, _self_]
