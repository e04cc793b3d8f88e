agent:
  name: qmix
  schema: rlplat.config.TeamQConfig
  module: rlplat.modules.team_q.TeamQModule
  loss: rlplat.losses.q_learning.QLearning
  lr: 0.01
  lr_decay_steps: 0
  lr_final_fraction: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 10.0
  gamma: 0.99
  reward_scale: 1.0
  num_envs: 2
  unroll_length: 4
  recurrent: true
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
  huber: false
  n_step: null
  td_lambda: 0.6
  target_every: 3
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_steps: 10000
  batch_size: 16
  buffer_size: 400
  learning_starts: 20
  update_every: 16.0
  update_unit: steps
  burn_in: 0
  mixer: monotonic
  mixer_size: 4
  replay: sequences
env:
  name: pettingzoo
  adapter: rlplat.envs.pettingzoo.PettingZooGame
  schema: rlplat.config.LibraryConfig
  clip_rewards: false
  id: support.crowd
  kwargs:
    with_state: true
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
