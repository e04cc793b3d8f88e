# @package _global_
# No tuned settings: the agent's and the environment's own defaults apply.
