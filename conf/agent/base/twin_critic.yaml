# @package agent
defaults: [common, _self_]

module: rlplat.modules.off_policy.OffPolicyModule
lr: 1e-3 # of the actor
critic_lr: 1e-3
adam_eps: 1e-8
max_grad_norm: 1000 # of each group of weights
tau: 0.005 # the share of the way that a target moves, each time that it does
n_step: 1 # steps before a target bootstraps
num_envs: 1
batch_size: 256 # transitions
buffer_size: 1_000_000 # steps
learning_starts: 1_000 # steps of uniformly random actions, before the first update
update_every: 1 # one update for this many of update_unit
update_unit: steps # or agent_steps, or episodes
network:
  hidden: [256, 256]
