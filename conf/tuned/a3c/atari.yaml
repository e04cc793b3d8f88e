# @package _global_
agent:
  critic: shared
  lr: 3e-4
  network: {convolutions: small, hidden: [256]}
