model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: eval/return
  mode: max
  save_top_k: 3 # -1 keeps one for every evaluation
  filename: null
  auto_insert_metric_name: true
  save_last: null
  save_weights_only: false
  verbose: false
