# @package _global_
# Games are short and their returns noisy, and most pay only at the end.
total_steps: 500_000
eval: {episodes: 200, every: 100_000}
checkpoint: {every: 100_000}
agent:
  network: {hidden: [128, 128]}
