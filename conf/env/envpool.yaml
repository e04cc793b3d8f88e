defaults: [base/library, _self_]

name: envpool
adapter: rlplat.envs.envpool.EnvPoolGame
id: ??? # one of envpool.list_all_envs()
