agent:
  name: ppo
  schema: rlplat.config.PpoConfig
  module: rlplat.modules.ppo.PpoModule
  loss: rlplat.losses.ppo.Ppo
  lr: 0.01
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
    encoder: released.programs.gated.Gated
  entropy_coef: 0.01
  value_coef: 0.5
  critic: separate
  batch_size: 16
  epochs: 2
  clip: 0.2
  gae_lambda: 0.95
  sequence_length: 16
  normalise_obs: true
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
  parallel_jobs: auto
seed: 0
total_steps: 200
max_time: null
eval:
  episodes: 2
  every: 25000
  greedy: true
  max_steps: 30000
checkpoint:
  every: 25000
  keep: 1
tracking:
  uri: sqlite:///mlflow.db
  experiment: rlplat
health:
  max_nan_streak: 25
  nan_reports: 3
  max_restarts: 5
  worker_timeout: 60.0
