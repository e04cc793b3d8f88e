# @package env
schema: rlplat.config.LibraryConfig
kwargs: {} # for the environment's constructor: +env.kwargs.NAME=VALUE
wrappers: [] # each a _target_, innermost first
log_info: {} # KEY: last, sum, mean or max, of info[KEY] over an episode
keep_info: [] # keys of info that are stored with each step, as batch.info[KEY]
schedules: {} # NAME: [[step, value], …], for that attribute of the environment
clip_rewards: false # to [-1, 1], for learning only
channels: auto # of images: first or last, where their shape does not tell
teams: one # or by_name (red_0 with red_1), or alone
shared_reward: false # true: a team counts its reward once instead of summing it
agent_id: true # with several agents, each observes which one it is
