# @package _global_
defaults:
  - override /agent: vdn
  - override /env: lbf
  - override /tuned: none

total_steps: 7_600
hardware: {device: cpu, precision: 32}
eval: {episodes: 0}
agent:
  num_envs: 1
  replay: episodes
  batch_size: 32
  buffer_size: 250_000
  learning_starts: 1_600 # 32 episodes
  update_unit: episodes
  update_every: 1
  target_every: 200
  epsilon_steps: 50_000
  dueling: false
  n_step: 1
  network: {hidden: [64], core: gru, core_size: 64, skip: false}
