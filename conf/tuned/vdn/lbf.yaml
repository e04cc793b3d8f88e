# @package _global_
agent:
  num_envs: 16
  lr: 1e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.2
  gamma: 0.95
  buffer_size: 200_000
  update_every: 32
  target_every: 50
  epsilon_steps: 50_000
  epsilon_end: 0.1
  reward_scale: 10
  network: {hidden: [128, 128]}
