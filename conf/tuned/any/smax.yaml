# @package _global_
eval:
  episodes: 100
  metric: win_rate
