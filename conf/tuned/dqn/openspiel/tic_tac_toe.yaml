# @package _global_
total_steps: 300_000
eval: {opponent: random, every: 0} # Wins against random would not pick the soundest checkpoint.
agent:
  num_envs: 64
  buffer_size: 60_000 # Older steps were played against a weaker self, and flatter bad moves.
  lr: 3e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.02
  gamma: 0.95
  batch_size: 128
  update_every: 48
  huber: false
  n_step: 1 # With so many random moves, a longer return says little of the greedy one.
  target_every: 25
  epsilon_end: 0.35 # Both seats must keep meeting positions that good play avoids.
  epsilon_steps: 30_000
  network:
    encoder: rlplat.networks.symmetric.SymmetricEncoder
    hidden: [256, 128]
