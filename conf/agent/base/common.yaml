# @package agent
lr: 5e-4
lr_decay_steps: 0 # steps over which lr falls linearly; 0 keeps it constant
lr_final_fraction: 0.05 # of lr, from then on
optimizer: null # Adam; or such as {_target_: torch.optim.AdamW, weight_decay: 0.01}
adam_eps: 1e-5
max_grad_norm: 10
gamma: 0.99
reward_scale: 1 # for learning only: reported returns are raw
schedules: {} # NAME: [[step, value], …], or a _target_ that builds a function of the step
normalise_obs: false # by their running mean and deviation, saved with the policy
num_envs: 8 # environments, over all workers
critic_only: [] # parts of the observation that only critics see
policies: shared # by all agents; or one by_team, or by_agent
recurrent: false
network:
  hidden: [64, 64] # layers after the observation's parts are joined
  activation: relu
  convolutions: nature # for large images; `small` is the 2013 DQN's, a third of the work
  core: lstm # or gru, transformer, or a _target_ of your own; used when recurrent
  core_size: 64
  context: 32 # the steps that a transformer attends to, with the present one
  skip: true # the heads see the core's input beside its output
  encoder: null # your own: module.ClassName, or a _target_ with its arguments
