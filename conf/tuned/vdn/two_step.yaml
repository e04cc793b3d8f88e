# @package _global_
# As in the QMIX paper, every joint action is tried equally often throughout.
total_steps: 10_000
agent:
  lr: 2e-3
  lr_decay_steps: ${total_steps}
  replay: episodes
  update_every: 8
  learning_starts: 200
  target_every: 50
  td_lambda: 0
  epsilon_end: 1
