# @package agent
defaults: [replay, _self_]

schema: rlplat.algorithms.team_q.TeamQConfig
module: rlplat.modules.off_policy.OffPolicyModule
recurrent: true
replay: sequences # or episodes
batch_size: 32 # sequences: each of one team under a mixer, else of one agent
update_every: 16
n_step: null
td_lambda: 0.6
mixer_size: 32 # width of QMIX's mixing layer
group_size: null # the most agents whose values and own rewards VDN sums; null is the whole team
network:
  hidden: [64]
