# @package _global_
# The usual start for continuous actions: for ppo, mappo and agents derived from them, wherever no
# tuned file of the agent covers the task. A file or an override of your own wins.
agent:
  normalise_obs: true # positions and velocities differ widely in scale
  normalise_rewards: true
  entropy_coef: 0 # a bonus keeps widening the Gaussian
  epochs: 10
  lr: 3e-4
  batch_size: 64
  unroll_length: 256 # with 8 environments, a rollout of 2,048 steps
