agent:
  name: impala
  schema: rlplat.config.ImpalaConfig
  module: rlplat.modules.impala.ImpalaModule
  loss: rlplat.losses.impala.Impala
  lr: 0.002
  lr_decay_steps: 200
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 0.5
  gamma: 0.99
  reward_scale: 0.1
  num_envs: 2
  unroll_length: 4
  recurrent: true
  network:
    hidden:
    - 8
    activation: tanh
    convolutions: nature
    core: lstm
    core_size: 4
    skip: true
    encoder: null
  entropy_coef: 0.001
  value_coef: 0.5
  critic: separate
  batch_size: 2
  max_rho: 1.0
  max_c: 1.0
env:
  name: cartpole
  adapter: rlplat.envs.gym.GymGame
  schema: rlplat.config.LibraryConfig
  clip_rewards: false
  id: CartPole-v1
  kwargs: {}
  channels: auto
  teams: one
  shared_reward: false
  agent_id: true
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
