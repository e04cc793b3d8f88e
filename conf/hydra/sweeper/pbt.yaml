# Ranges go on the command line, or under params: 'agent.lr=tag(log,interval(1e-4,1e-2))'
_target_: rlplat.sweeps.pbt.population.Population
params: null
population: 8
every: 10_000 # steps that each member trains between two rankings by eval.metric
replace: 0.25 # the share that is replaced, each by one of as many of the best; 0.5 at most
perturb: 0.1 # how far a copied value moves, as a share of its interval; a list moves by one place
resample: 0.25 # the chance that a copied value is drawn afresh instead
seed: 0
