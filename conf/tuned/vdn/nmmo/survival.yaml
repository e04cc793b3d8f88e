# @package _global_
total_steps: 14_000
eval: {episodes: 8}
agent:
  recurrent: false # With memory it did worse on unseen maps.
  group_size: 2 # In a sum of eight, seven others' deaths drown what one agent's move did.
  batch_size: 64
  gamma: 0.99
  lr: 7e-4
  lr_final_fraction: 0.03
  update_every: 90
  target_every: 100
  epsilon_end: 0.003
  epsilon_steps: 1_500
