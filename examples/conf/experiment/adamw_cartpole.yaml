# @package _global_
# PPO with another optimiser, an annealed clip, TensorBoard, and a stop once CartPole is solved.
defaults:
  - override /agent: ppo
  - override /env: cartpole
  - override /logger: tensorboard
  - _self_

total_steps: 200_000
eval: {every: 5_000}
agent:
  optimizer: {_target_: torch.optim.AdamW, weight_decay: 0.01}
  schedules:
    clip: [[0, 0.3], [50_000, 0.1]]
callbacks:
  solved: {_target_: solved.StopWhenSolved, threshold: 475}
