extends: vdn/nmmo
agent:
  batch_size: 128
