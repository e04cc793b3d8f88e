agent:
  epsilon_steps: 2_000
