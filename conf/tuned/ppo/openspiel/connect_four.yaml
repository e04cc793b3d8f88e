# @package _global_
total_steps: 1_500_000
eval: {opponent: random, every: 500_000}
checkpoint: {every: 500_000}
agent:
  num_envs: 128
  unroll_length: 32
  batch_size: 256
  epochs: 2
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  gamma: 0.98
  gae_lambda: 0.7
  entropy_coef: 0.05
  critic: shared
  network:
    encoder:
      _target_: rlplat.networks.columns.ColumnsEncoder
      length: ${oc.select:env.kwargs.x_in_row,4}
    hidden: [64, 32]
    activation: relu
