# @package _global_
defaults: [/tuned/ppo/nmmo/team_battle, _self_]
