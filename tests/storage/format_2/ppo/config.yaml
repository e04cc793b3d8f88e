agent:
  name: ppo
  schema: rlplat.algorithms.ppo.PpoConfig
  module: rlplat.modules.on_policy.OnPolicyModule
  loss: rlplat.algorithms.ppo.Ppo
  lr: 0.001
  lr_decay_steps: 200
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 0.5
  gamma: 0.99
  reward_scale: 1.0
  num_envs: 2
  unroll_length: 16
  recurrent: true
  network:
    hidden:
    - 8
    activation: tanh
    convolutions: nature
    core: lstm
    core_size: 8
    skip: true
    encoder: null
  normalise_obs: true
  policies: shared
  optimizer: null
  schedules: {}
  entropy_coef: 0.01
  value_coef: 0.5
  critic: separate
  batch_size: 16
  epochs: 2
  clip: 0.2
  gae_lambda: 0.95
  sequence_length: 16
  normalise_rewards: false
  normalise_values: false
env:
  name: cartpole
  adapter: rlplat.envs.gym.GymGame
  schema: rlplat.config.LibraryConfig
  clip_rewards: false
  wrappers: []
  log_info: {}
  schedules: {}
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
  compile: auto
  learners: 1
  tf32: false
  replay: auto
seed: 0
total_steps: 200
max_time: null
eval:
  episodes: 2
  every: 100
  greedy: true
  max_steps: 30000
  metric: return
  env: {}
  opponent: null
checkpoint:
  every: 100
  keep: 1
  every_seconds: 600.0
tracking:
  uri: sqlite:////tmp/format_2/mlflow.db
  experiment: rlplat
  name: null
  tags: {}
health:
  max_nan_streak: 25
  nan_reports: 3
  max_restarts: 5
  worker_timeout: 60.0
init_from: null
opponent:
  kind: none
  run: null
  name: null
  teams: null
  size: 10
  every: 5000
  current: 0.5
callbacks: {}
logger: {}
trainer: {}
if_continuous: {}
