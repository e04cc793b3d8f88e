# @package _global_
# For env.id=popgym:popgym-RepeatPreviousEasy-v0. Names are matched without punctuation.
total_steps: 150_000
eval: {episodes: 100, every: 50_000}
agent:
  recurrent: true
  network: {core: transformer}
  num_envs: 16
  gamma: 0.8 # an action earns its whole reward at once
  lr: 3e-4
  lr_decay_steps: ${total_steps}
