# @package _global_
agent:
  lr: 1e-3
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.1
  adam_eps: 1e-8
  buffer_size: 12_000
  batch_size: 16
  td_lambda: 0.8
  learning_starts: 50
  update_unit: agent_steps
  update_every: 150
  target_every: 50
  epsilon_end: 0.01
  epsilon_steps: 2_000
