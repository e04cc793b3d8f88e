# @package _global_
defaults: [/tuned/vdn/lbf, _self_]
