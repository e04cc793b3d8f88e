# @package _global_
total_steps: 26_000
eval: {episodes: 8}
checkpoint: {every: 10_000}
agent:
  num_envs: 8
  recurrent: false
  group_size: 2 # In a sum of eight, seven others' deaths drown what one agent's move did.
  batch_size: 64
  gamma: 0.99
  lr_final_fraction: 0.03
  update_every: 270
  epsilon_end: 0.003
  epsilon_steps: 3_000
