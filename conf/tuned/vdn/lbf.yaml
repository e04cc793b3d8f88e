agent:
  num_envs: 16
  lr: 1e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.2
  gamma: 0.95
  buffer_size: 200_000
  update_every: 48
  target_every: 50
  epsilon_steps: 100_000
  network: {hidden: [128]}
