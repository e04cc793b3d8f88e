extends: ppo/nmmo
agent:
  critic: central
