# @package _global_
total_steps: 20_000
eval: {episodes: 8}
agent:
  lr: 8e-4
  lr_final_fraction: 0.05
  # By ticks, so that the first, short-lived agents are replayed more than the later ones.
  update_unit: steps
  update_every: 1.5
  epsilon_end: 0.005
  epsilon_steps: 1_500
