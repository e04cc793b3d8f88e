# @package _global_
defaults: [/tuned/vdn/two_step, _self_]
