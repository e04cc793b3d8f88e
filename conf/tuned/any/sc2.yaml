# @package _global_
total_steps: 1_000_000
eval: {episodes: 4, every: 100_000, greedy: false} # each episode has a game of its own
agent:
  num_envs: 4
  network: {hidden: [256], activation: relu}
