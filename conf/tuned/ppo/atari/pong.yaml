agent:
  num_envs: 16
  unroll_length: 64
  epochs: 3
  lr: 8e-4
  lr_decay_steps: 1_000_000
  lr_final_fraction: 0.3
  clip: 0.2
  network: {convolutions: small, hidden: [256]}
