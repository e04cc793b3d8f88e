tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  name: tensorboard # a folder in the run's
  version: "" # no numbered subfolder, so that a resume continues the same curves
  default_hp_metric: false
