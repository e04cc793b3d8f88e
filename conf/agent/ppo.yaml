defaults: [base/policy_gradient, _self_]

name: ppo
schema: rlplat.algorithms.ppo.PpoConfig
module: rlplat.modules.on_policy.OnPolicyModule
loss: rlplat.algorithms.ppo.Ppo
lr: 1e-3
unroll_length: 128 # steps of each environment in a rollout
epochs: 4
batch_size: 256 # transitions in a minibatch
sequence_length: 16 # when recurrent, the steps in each sequence of a minibatch
clip: 0.2
gae_lambda: 0.95
normalise_rewards: false # by the running deviation of the discounted return
normalise_values: false # the critic predicts returns less their running mean, over their deviation
value_clip: null # how far a rollout's epochs gain by moving a value, in the critic's own units
huber_delta: null # the error beyond which the value loss grows linearly; null keeps it squared
