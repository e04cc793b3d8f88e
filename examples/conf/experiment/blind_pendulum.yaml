# @package _global_
defaults:
  - override /agent: sac
  - override /env: gym

total_steps: 40_000
env:
  id: Pendulum-v1
  wrappers:
    - _target_: no_velocity.NoVelocity
      keep: [0, 1] # the angle's cosine and sine
agent:
  recurrent: true
  network: {core: gru, core_size: 32, hidden: [64, 64]}
  num_envs: 4
  update_every: 4
  batch_size: 256
  sequence_length: 8
  n_step: 3
  tau: 0.02
  reward_scale: 0.2
  lr: 3e-3
  critic_lr: 3e-3
  lr_decay_steps: ${total_steps}
