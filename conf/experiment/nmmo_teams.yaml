# @package _global_
# VDN with memory, summing over whole teams of eight: rlplat train +experiment=nmmo_teams
defaults:
  - override /agent: vdn
  - override /env: nmmo

total_steps: 48_000
agent:
  recurrent: true
  group_size: null
  batch_size: 16
  network: {core: gru}
