# @package agent
# Until learning_starts, actions are uniformly random, unless the run has an init_from.
defaults: [off_policy, _self_]

lr: 1e-3 # of the actor
critic_lr: 1e-3
adam_eps: 1e-8
max_grad_norm: 1000 # of each group of weights
tau: 0.005 # the share of the way that a target moves, each time that it does
n_step: 1 # steps before a target bootstraps
sequence_length: 16 # when recurrent, the steps in each replayed sequence
burn_in: 4 # when recurrent, steps replayed before a sequence only to warm up memory
network:
  hidden: [256, 256]
