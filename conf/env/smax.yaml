name: smax
schema: rlplat.envs.adapters.smax.SmaxConfig
adapter: rlplat.envs.adapters.smax.SmaxGame
map: 3m # or 2s3z, 3s5z, 5m_vs_6m, 3s_vs_5z, smacv2_5_units and the rest of SMAX's
kwargs: {} # for HeuristicEnemySMAX, such as +env.kwargs.attack_mode=random
agent_id: true # each unit observes which one it is
