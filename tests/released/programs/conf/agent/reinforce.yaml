defaults: [base/policy_gradient, _self_]

name: reinforce
schema: released.programs.reinforce.ReinforceConfig
module: released.programs.reinforce.ReinforceModule
loss: released.programs.reinforce.Reinforce
unroll_length: 16
baseline_rate: 0.2
