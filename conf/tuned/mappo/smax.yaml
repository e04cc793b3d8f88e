# @package _global_
total_steps: 1_000_000
eval: {every: 250_000}
checkpoint: {every: 250_000}
agent:
  num_envs: 128
  unroll_length: 32
  batch_size: 2048
  epochs: 2
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  gamma: 0.97
  gae_lambda: 0.9
  entropy_coef: 0.005
  network: {hidden: [128, 128], activation: relu}
