defaults: [ppo, _self_]

name: kl_penalty
schema: released.programs.kl_penalty.KlPenaltyConfig
loss: released.programs.kl_penalty.KlPenalty
kl_coef: 3
normalise_obs: true
