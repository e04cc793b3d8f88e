# @package _global_
total_steps: 400_000
eval: {episodes: 50, every: 0}
checkpoint: {every: 10_000}
agent:
  num_envs: 16
  unroll_length: 52 # two episodes
  gamma: 0.95
  batch_size: 512
  gae_lambda: 0.9
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  normalise_obs: true
  normalise_rewards: true
