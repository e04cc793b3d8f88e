agent:
  num_envs: 8
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.01
  batch_size: 128
  update_every: 8
  n_step: 5
  target_every: 50
