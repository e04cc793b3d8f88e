# The multi-agent particle environments.
defaults: [pettingzoo, _self_]

name: mpe
id: mpe2.simple_spread_v4
teams: by_name
