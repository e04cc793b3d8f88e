defaults: [base/replay, _self_]

name: dqn
schema: rlplat.algorithms.dqn.DqnConfig
module: rlplat.modules.off_policy.OffPolicyModule
num_envs: 4
batch_size: 64 # transitions; when recurrent, in sequences of unroll_length
update_every: 4
n_step: 3
huber: true
prioritised: false
priority_alpha: 0.6 # how strongly errors decide what is replayed
priority_beta: 0.5 # how fully the resulting bias is corrected
priority_beta_steps: 0 # steps over which it rises to 1; 0 keeps it constant
