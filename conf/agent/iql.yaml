# Independent Q-learning: each agent learns from its own reward, with shared weights.
defaults: [base/team_q, _self_]

name: iql
mixer: none
