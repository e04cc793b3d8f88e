# @package _global_
eval: {episodes: 200, every: 100_000}
agent:
  gamma: 0.9
  network: {hidden: [64], activation: relu}
