# The multi-agent particle environments.
defaults: [pettingzoo, _self_]

name: mpe
id: mpe2.simple_spread_v3
teams: by_name
