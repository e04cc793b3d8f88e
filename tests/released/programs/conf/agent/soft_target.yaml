defaults: [dqn, _self_]

name: soft_target
schema: released.programs.soft_target.SoftTargetConfig
loss: released.programs.soft_target.SoftTarget
tau: 0.1
size_coef: 0.5
prioritised: true
