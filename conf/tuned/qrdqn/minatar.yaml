# @package _global_
defaults: [/tuned/dqn/minatar, _self_]

agent:
  quantiles: 16
  lr: 1e-3
  target_every: 100
  update_every: 8
