# @package agent
lr: 5e-4
lr_decay_steps: 0 # steps over which lr falls linearly; 0 keeps it constant
lr_final_fraction: 0.05 # of lr, from then on
adam_eps: 1e-5
max_grad_norm: 10
gamma: 0.99
reward_scale: 1 # for learning only: reported returns are raw
num_envs: 8 # environment copies, over all workers
recurrent: false
network:
  hidden: [64, 64] # layers after the observation's parts are joined
  activation: relu
  convolutions: nature # for large images; `small` is the 2013 DQN's, a third of the work
  core: lstm # or gru; used when recurrent
  core_size: 64
  skip: true # the heads see the core's input beside its output
  encoder: null # module.ClassName of your own encoder
