# @package _global_
defaults:
  - override /agent: sac
  - override /env: gym
  - override /tuned: none

total_steps: 1_400
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
env: {id: Pendulum-v1}
agent:
  lr: 3e-4
  critic_lr: 3e-4
  alpha_lr: 3e-4
  alpha: 1.0
  learn_alpha: true
  tau: 0.005
  num_envs: 1
  batch_size: 256
  buffer_size: 100_000
  learning_starts: 100
  update_every: 1
  n_step: 1
  network: {hidden: [256, 256], activation: relu}
