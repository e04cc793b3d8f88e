agent:
  name: a3c
  schema: rlplat.config.A3cConfig
  module: rlplat.modules.a3c.A3cModule
  loss: rlplat.losses.a3c.A3c
  lr: 0.002
  lr_decay_steps: 200
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 0.5
  gamma: 0.9
  reward_scale: 1.0
  num_envs: 2
  unroll_length: 4
  recurrent: false
  network:
    hidden:
    - 8
    activation: relu
    convolutions: nature
    core: lstm
    core_size: 4
    skip: true
    encoder: null
  entropy_coef: 0.01
  value_coef: 0.5
  critic: shared
  gae_lambda: 1.0
env:
  name: beacon
  adapter: rlplat.envs.beacon.BeaconGame
  schema: rlplat.config.BeaconConfig
  clip_rewards: false
  size: 4
  max_steps: 24
hardware:
  device: cpu
  num_workers: 0
  threads: 1
  precision: 32
  shm_size: auto
  dev_shm_size: auto
  parallel_jobs: auto
seed: 0
total_steps: 200
max_time: null
eval:
  episodes: 2
  every: 100000
  greedy: true
  max_steps: 30000
checkpoint:
  every: 100000
  keep: 1
tracking:
  uri: sqlite:///mlflow.db
  experiment: rlplat
health:
  max_nan_streak: 25
  nan_reports: 3
  max_restarts: 5
  worker_timeout: 60.0
