# Ranges go on the command line, or under params: 'agent.lr=tag(log,interval(1e-4,1e-2))'
_target_: rlplat.sweeps.search.study.Search
params: null
n_trials: 20
metric: null # eval.metric; or any logged name, such as train/return. A trial's last value counts
direction: maximize
pruner: median # stops a trial whose best is below the others' median at that point; or none
startup_trials: 5 # drawn at random, and never pruned against
seed: 0
