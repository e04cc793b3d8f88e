wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  offline: true # false sends the run to Weights & Biases as it goes
  project: ${tracking.experiment}
