# @package agent
# For an agent that learns from single replayed transitions.
defaults: [common, _self_]

module: rlplat.modules.off_policy.OffPolicyModule
num_envs: 1
batch_size: 256 # transitions
buffer_size: 1_000_000 # steps
learning_starts: 1_000 # steps before the first update
update_every: 1 # one update for this many of update_unit
update_unit: steps # or agent_steps, or episodes
