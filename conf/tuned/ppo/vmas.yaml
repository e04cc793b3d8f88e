# @package _global_
defaults: [/tuned/mappo/vmas, _self_]
