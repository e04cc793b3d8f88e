agent:
  name: dqn
  schema: rlplat.config.DqnConfig
  module: rlplat.modules.dqn.DqnModule
  loss: rlplat.losses.q_learning.QLearning
  lr: 0.0005
  lr_decay_steps: 0
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 10.0
  gamma: 0.99
  reward_scale: 1.0
  num_envs: 2
  unroll_length: 16
  recurrent: false
  network:
    hidden:
    - 8
    activation: relu
    convolutions: nature
    core: lstm
    core_size: 64
    skip: true
    encoder: null
  double: true
  dueling: true
  huber: true
  n_step: 3
  td_lambda: 1.0
  target_every: 100
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_steps: 10000
  batch_size: 16
  buffer_size: 100000
  learning_starts: 1000
  update_every: 4.0
  update_unit: steps
  burn_in: 0
  prioritised: false
  priority_alpha: 0.6
  priority_beta: 0.5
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
seed: 0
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
