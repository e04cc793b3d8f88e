# Later wins: these defaults, conf/tuned/, any file of your own, the command line.
defaults:
  - _self_
  - agent: vdn
  - env: nmmo
  - hardware: auto
  - opponent: none # or pool, random, frozen, bot
  - tuned: auto # by agent, environment and id; tuned=none turns it off
  - callbacks: null # early_stopping, model_checkpoint, or a list
  - logger: null # csv, tensorboard, wandb, or a list
  - trainer: null # profile
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
total_steps: 100_000 # a step is one `step` of one environment, whatever its agents
max_time: null # seconds of training; reaching it is a normal finish
init_from: null # a run, checkpoint or MLflow run id whose weights and normalisers to start from

opponent:
  run: null # frozen: a run, checkpoint or MLflow run id
  name: null # bot: one of the environment's own
  teams: null # those that the opponent plays; by default the learner takes each seat in turn
  size: 10 # pool: the past selves that are kept
  every: 5_000 # pool: steps between additions
  current: 0.5 # pool: the share of episodes in which the learner plays every seat

eval:
  episodes: 10 # 0 skips evaluation
  every: 25_000 # steps; 0 evaluates only at the end
  greedy: true # take the best action instead of sampling
  max_steps: 30_000 # an episode that is still going is cut here
  metric: return # ranks checkpoints, trials and methods; or team_return, length, success_rate, win_rate, info/KEY
  env: {} # laid over env for evaluation only: eval.env.kwargs.NAME=VALUE
  opponent: null # random, a bot's name, a run, or none; by default training's, and for a pool random

checkpoint:
  every: 25_000 # steps; 0 turns this off. Any ending saves too
  every_seconds: 600 # the longest time between saves; 0 turns this off
  keep: 3 # numbered checkpoints kept, to fall back on if the last is damaged

tracking:
  uri: null # MLFLOW_TRACKING_URI, else sqlite:///mlflow.db in the working folder
  experiment: rlplat
  name: null # of the MLflow run
  tags: {} # tracking.tags.NAME=VALUE

health:
  max_nan_streak: 25 # non-finite steps or updates in a row that stop the run
  nan_reports: 3 # how many NaN events are saved with their batch
  max_restarts: 5 # worker restarts that stop the run when exceeded
  worker_timeout: 60 # seconds without progress after which a worker counts as hung

callbacks: {} # NAME: a Lightning callback, by its _target_
logger: {} # NAME: a Lightning logger, by its _target_, beside MLflow
trainer: {} # arguments of Lightning's Trainer

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${agent.name}_${env.name}_${unique:}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}_${unique:}
  output_subdir: null # the run saves its own config.yaml, with `auto` resolved
  help:
    app_name: rlplat train
    header: "rlplat train [OVERRIDES]: one run, or with -m a sweep.\n"
    footer: "Example: rlplat train agent=ppo env=cartpole seed=1\nHydra's own flags: --hydra-help\n"
