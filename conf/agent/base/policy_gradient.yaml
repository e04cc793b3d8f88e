# @package agent
defaults: [common, _self_]

entropy_coef: 0.01 # The weight of the entropy bonus
value_coef: 0.5 # The weight of the value loss
critic: separate # `separate` gives the critic its own encoder, `shared` uses the actor's, and `central` also sees the global state
initial_log_std: 0 # For continuous actions, the logarithm of the standard deviation with which the policy starts
max_grad_norm: 0.5
network:
  activation: tanh
