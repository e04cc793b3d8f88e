# @package _global_
total_steps: 300_000
agent:
  num_envs: 8
  lr: 4e-4
  update_every: 8
  target_every: 250
  epsilon_steps: 50_000
  network: {convolutions: small, hidden: [256]}
eval:
  every: 100_000
