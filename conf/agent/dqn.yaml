defaults: [base/replay, _self_]

name: dqn
schema: rlplat.config.DqnConfig
module: rlplat.modules.dqn.DqnModule
num_envs: 4
batch_size: 64 # transitions; when recurrent, in sequences of unroll_length
update_every: 4
n_step: 3
huber: true
prioritised: false
priority_alpha: 0.6 # how strongly errors decide what is replayed
priority_beta: 0.5 # how fully the resulting bias is corrected
