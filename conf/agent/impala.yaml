defaults: [base/policy_gradient, _self_]

name: impala
schema: rlplat.algorithms.impala.ImpalaConfig
module: rlplat.modules.actor_learner.ActorLearnerModule
loss: rlplat.algorithms.impala.Impala
lr: 2e-3
unroll_length: 16
batch_size: 8 # sequences, each of one agent
max_rho: 1 # V-trace's clip on the importance ratio of each error
max_c: 1 # and on the ratios that carry an error back in time
