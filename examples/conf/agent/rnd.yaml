defaults: [ppo, _self_]

name: rnd
schema: rnd.RndConfig
loss: rnd.Rnd
bonus: 0.1 # the reward for one deviation of the predictor's error
predictor_lr: 1e-3
