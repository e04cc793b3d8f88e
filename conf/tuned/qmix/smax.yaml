# @package _global_
total_steps: 1_000_000
eval: {every: 50_000}
checkpoint: {every: 100_000}
agent:
  num_envs: 64
  recurrent: false
  gamma: 0.92 # at 0.99 values overshoot, and the team learns to flee until the time limit
  td_lambda: 0.8
  lr: 1e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.1
  batch_size: 64
  buffer_size: 200_000
  learning_starts: 5_000
  update_every: 64
  target_every: 50
  epsilon_steps: 100_000
  epsilon_end: 0.03
  reward_scale: 10
  network: {hidden: [128, 128]}
