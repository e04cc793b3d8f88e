name: vmas
schema: rlplat.envs.adapters.vmas.VmasConfig
adapter: rlplat.envs.adapters.vmas.VmasGame
scenario: balance # or transport, navigation, and any other whose agents have the same spaces
max_steps: 200 # the time limit of an episode
continuous_actions: true
kwargs: {} # for the scenario, such as +env.kwargs.n_agents=4
teams: one # or by_name (agent_blue_0 with agent_blue_1), or alone
shared_reward: false # true: a team counts its reward once instead of summing it
agent_id: true # each agent observes which one it is
