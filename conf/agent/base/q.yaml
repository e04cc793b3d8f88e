# @package agent
defaults: [common, _self_]

loss: rlplat.algorithms.dqn.QLearning
double: true
dueling: true
huber: false # instead of the squared error
n_step: 1 # steps before a target bootstraps; null runs to the end of the sequence
td_lambda: 1 # below 1, blends in the shorter returns
epsilon_start: 1
epsilon_end: 0.05
epsilon_steps: 10_000
