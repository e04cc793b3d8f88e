# @package _global_
defaults: [/tuned/ppo/base/mujoco, _self_]
