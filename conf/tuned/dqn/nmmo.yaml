# @package _global_
agent:
  buffer_size: 12_000
  batch_size: 256
  huber: false
  learning_starts: 50
  update_unit: agent_steps
  update_every: 64
  epsilon_end: 0.01
  epsilon_steps: 2_000
