name: openspiel
schema: rlplat.envs.adapters.openspiel.config.OpenSpielConfig
adapter: rlplat.envs.adapters.openspiel.game.OpenSpielGame
game: tic_tac_toe # or connect_four, kuhn_poker, leduc_poker and the rest of OpenSpiel's
kwargs: {} # the game's parameters, such as +env.kwargs.board_size=9
tensor: auto # information_state where information is hidden and there is one, else observation
agent_id: true # each player observes which one it is
clip_rewards: false
