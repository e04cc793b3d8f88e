# @package _global_
agent:
  num_envs: 8
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.01
  batch_size: 128
  update_every: 16
  n_step: 10
  gamma: 0.995 # far-sighted enough to mind a slow drift off the track
  reward_scale: 0.1
  huber: false
  target_every: 25
