# Value-decomposition networks: a team is worth the sum of its members.
defaults: [base/team_q, _self_]

name: vdn
mixer: sum
