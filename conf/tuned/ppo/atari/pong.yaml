# @package _global_
total_steps: 400_000
eval: {every: 0}
agent:
  num_envs: 16
  unroll_length: 64
  epochs: 3
  lr: 5e-4
  lr_decay_steps: 1_000_000
  lr_final_fraction: 0.3
  clip: 0.2
  gamma: 0.98
  normalise_obs: true # pixel by pixel, which removes the background and makes the ball stand out
  network: {convolutions: small, hidden: [256]}
