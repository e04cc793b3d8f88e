# @package _global_
defaults: [/tuned/ppo/base/mujoco, _self_]

agent:
  gamma: 0.98
  gae_lambda: 0.92
  lr: 1.5e-4
  unroll_length: 128
  batch_size: 256
  initial_log_std: -1.5
  network: {hidden: [256, 256], activation: relu}
