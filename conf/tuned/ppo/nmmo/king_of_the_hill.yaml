# @package _global_
defaults: [/tuned/ppo/nmmo/team_battle, _self_]

total_steps: 60_000
