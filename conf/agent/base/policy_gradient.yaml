# @package agent
defaults: [common, _self_]

entropy_coef: 0.01
value_coef: 0.5
critic: separate # its own encoder; `shared` uses the actor's; `central` also sees the state
max_grad_norm: 0.5
network:
  activation: tanh
