# The best member: eval/return 11.5.
defaults:
- config
- override agent: dqn
- override env: cartpole
- _self_
agent:
  lr: 0.024424976308382928
  lr_final_fraction: 0.05
  gamma: 0.99
  reward_scale: 1.0
  num_envs: 2
  network:
    hidden:
    - 8
    core_size: 8
  schedules:
    lr:
    - - 0
      - 0.024424976308382928
  batch_size: 16
  buffer_size: 400
  learning_starts: 20
  update_every: 8.0
  huber: true
  n_step: 3
  target_every: 100
  lr_decay_steps: 0
total_steps: 200
eval:
  episodes: 2
  every: 100
env:
  id: CartPole-v1
