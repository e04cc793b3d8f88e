# @package _global_
total_steps: 1_000_000
eval: {every: 250_000}
checkpoint: {every: 100_000}
agent:
  network: {hidden: [512], activation: relu}
