# @package agent
defaults: [q, _self_]

buffer_size: 100_000 # steps
learning_starts: 1_000 # steps
update_every: 8 # one update for this many of update_unit
update_unit: steps # or agent_steps, or episodes
target_every: 100 # updates between copies to the target network
unroll_length: 8 # steps in a replayed sequence
burn_in: 0 # steps replayed before a sequence, only to refresh its stored recurrent state
