# @package _global_
# Self-play circles round an equilibrium. Entropy draws it in, and momentum throws it out.
total_steps: 600_000
eval: {greedy: false} # An equilibrium bluffs at random.
agent:
  num_envs: 128
  unroll_length: 4
  batch_size: 512
  epochs: 1
  gamma: 1
  optimizer: {_target_: torch.optim.Adam, betas: [0.0, 0.999]}
  schedules:
    lr: [[0, 1e-2], [180_000, 2e-3], [420_000, 4e-4], [600_000, 2e-5]]
    entropy_coef: [[0, 0.2], [600_000, 0.1]]
  network: {hidden: [128], activation: relu}
