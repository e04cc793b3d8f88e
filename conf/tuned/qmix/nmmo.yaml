# @package _global_
defaults: [/tuned/vdn/nmmo, _self_]
