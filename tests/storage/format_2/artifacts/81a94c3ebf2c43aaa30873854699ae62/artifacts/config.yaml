agent:
  name: dqn
  schema: rlplat.algorithms.dqn.DqnConfig
  module: rlplat.modules.off_policy.OffPolicyModule
  loss: rlplat.algorithms.dqn.QLearning
  lr: 0.024424976308382928
  lr_decay_steps: 0
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 10.0
  gamma: 0.99
  reward_scale: 1.0
  num_envs: 2
  unroll_length: 8
  recurrent: false
  network:
    hidden:
    - 8
    activation: relu
    convolutions: nature
    core: lstm
    core_size: 8
    skip: true
    encoder: null
  normalise_obs: false
  policies: shared
  optimizer: null
  schedules:
    lr:
    - - 0
      - 0.024424976308382928
  batch_size: 16
  buffer_size: 400
  learning_starts: 20
  update_every: 8.0
  update_unit: steps
  double: true
  dueling: true
  huber: true
  n_step: 3
  td_lambda: 1.0
  target_every: 100
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_steps: 10000
  burn_in: 0
  prioritised: false
  priority_alpha: 0.6
  priority_beta: 0.5
  priority_beta_steps: 0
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
total_steps: 100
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
  experiment: population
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
