# @package _global_
defaults: [/tuned/ppo/base/mujoco, _self_]

agent:
  gamma: 0.9999 # A short-sighted swimmer pushes once, and then drifts.
  gae_lambda: 0.98
  lr: 6e-4
  unroll_length: 512
  batch_size: 256
