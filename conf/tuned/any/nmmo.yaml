# @package _global_
# One step is a tick of up to 128 agents, so every count of steps is small.
total_steps: 12_000
eval: {episodes: 4, every: 0}
checkpoint: {every: 2_000}
agent:
  num_envs: 2
  gamma: 0.98
  # The inputs are hundreds of flags. Unless they are centred, and the hidden units too, Adam
  # switches most units off for good within the first thousand updates.
  normalise_obs: true
  network:
    encoder: rlplat.networks.symmetric.SymmetricEncoder
    hidden: [256, 256]
    activation: tanh
