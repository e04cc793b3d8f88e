# @package _global_
defaults: [/tuned/sac/base/mujoco, _self_]
