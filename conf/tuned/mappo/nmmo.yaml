# @package _global_
defaults: [/tuned/ppo/nmmo, _self_]

agent:
  critic: central
