agent:
  name: async_q
  schema: rlplat.config.AsyncQConfig
  module: rlplat.modules.async_q.AsyncQModule
  loss: rlplat.losses.q_learning.QLearning
  lr: 0.003
  lr_decay_steps: 200
  lr_final_fraction: 0.01
  adam_eps: 1.0e-05
  max_grad_norm: 10.0
  gamma: 1.0
  reward_scale: 0.25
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
  double: true
  dueling: true
  huber: true
  n_step: 1
  td_lambda: 1.0
  target_every: 20
  epsilon_start: 1.0
  epsilon_end: 0.3
  epsilon_steps: 50000
  epsilon_end_max: 0.6
env:
  name: routing
  adapter: rlplat.envs.routing.RoutingGame
  schema: rlplat.config.RoutingConfig
  clip_rewards: false
  graph: null
  directed: false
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
