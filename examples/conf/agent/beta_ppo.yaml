defaults: [ppo, _self_]

name: beta_ppo
loss: beta.BetaPpo
