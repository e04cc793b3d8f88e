# @package _global_
defaults: [/tuned/any/nmmo/team_battle, _self_]
