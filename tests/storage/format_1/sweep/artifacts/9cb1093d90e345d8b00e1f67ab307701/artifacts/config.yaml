agent:
  name: ppo
  schema: rlplat.config.PpoConfig
  module: rlplat.modules.ppo.PpoModule
  loss: rlplat.losses.ppo.Ppo
  lr: 0.001
  lr_decay_steps: 0
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 0.5
  gamma: 0.99
  reward_scale: 1.0
  num_envs: 2
  unroll_length: 16
  recurrent: false
  network:
    hidden:
    - 8
    activation: tanh
    convolutions: nature
    core: lstm
    core_size: 64
    skip: true
    encoder: null
  entropy_coef: 0.01
  value_coef: 0.5
  critic: separate
  batch_size: 16
  epochs: 4
  clip: 0.2
  gae_lambda: 0.95
  sequence_length: 16
  normalise_obs: false
  normalise_rewards: false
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
  parallel_jobs: 1
seed: 1
total_steps: 1100
max_time: null
eval:
  episodes: 2
  every: 25000
  greedy: true
  max_steps: 30000
checkpoint:
  every: 200
  keep: 1
tracking:
  uri: sqlite:////tmp/format_1/mlflow.db
  experiment: rlplat
health:
  max_nan_streak: 25
  nan_reports: 3
  max_restarts: 5
  worker_timeout: 60.0
