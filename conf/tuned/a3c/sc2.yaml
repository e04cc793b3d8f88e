# @package _global_
# After the A3C agents of Vinyals et al. (2017), who drew lr from between 1e-5 and 1e-3.
agent:
  critic: shared
  unroll_length: 40
  entropy_coef: 1e-3
  optimizer: {_target_: torch.optim.RMSprop, eps: 1e-5}
  lr: 1e-4
  lr_decay_steps: ${total_steps}
  lr_final_fraction: 0.5
