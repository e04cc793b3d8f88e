# @package _global_
# One step is a tick of up to 128 agents, so every count of steps is small.
total_steps: 12_000
eval: {episodes: 4, every: 0}
checkpoint: {every: 2_000}
agent:
  num_envs: 2
  gamma: 0.98
  network:
    encoder: rlplat.networks.symmetric.SymmetricEncoder
    hidden: [256, 256]
    activation: relu
