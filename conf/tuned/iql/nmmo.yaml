# @package _global_
defaults: [/tuned/vdn/nmmo, _self_]

agent:
  batch_size: 128
