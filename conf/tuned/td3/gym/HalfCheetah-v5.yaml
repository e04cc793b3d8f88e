# @package _global_
defaults: [/tuned/td3/base/mujoco, _self_]
