early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: eval/return
  mode: max
  patience: 3 # evaluations without an improvement
  min_delta: 0.0 # the least that counts as one
  stopping_threshold: null # stop as soon as it is above this
  divergence_threshold: null # or below this
  check_finite: true
  strict: true # fail if the metric is never logged
  verbose: false
