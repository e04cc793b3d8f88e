# @package _global_
total_steps: 500_000
eval: {episodes: 100, every: 100_000, max_steps: 5_000}
checkpoint: {every: 100_000}
agent:
  num_envs: 16
  lr: 5e-4
  lr_decay_steps: ${total_steps}
  batch_size: 64
  update_every: 16
  learning_starts: 5_000
  target_every: 200
  epsilon_end: 0.03
  epsilon_steps: 100_000
  network: {hidden: [128]}
