# @package _global_
eval: {episodes: 500, every: 100_000}
agent:
  gamma: 1 # any discount would favour paths whose dear edges come last
  reward_scale: 0.25
  network: {hidden: [128, 128]}
