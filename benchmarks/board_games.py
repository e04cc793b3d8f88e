"""Counts every way of beating a run's greedy policy, in a game as small as tic-tac-toe.

python benchmarks/board_games.py RUN…
"""

import argparse
from pathlib import Path
from typing import Any

from rlplat.envs.adapters.openspiel.rules import choose_tensor, load_game
from rlplat.results.policy import Policy, open_saved


def losing_lines(run: Path | str) -> int:
    """Over both seats, and every move that an opponent has at each of its turns."""
    saved = open_saved(run)
    env: Any = saved.cfg.env
    game, policy = load_game(env.game, env.kwargs), Policy(saved, greedy=True)
    tensor = f"{choose_tensor(game, env.tensor)}_tensor"

    def move(seat: int, history: tuple[int, ...]) -> int:
        """The game is played again from its start, for a policy with memory."""
        state, agent = game.new_initial_state(), f"player_{seat}"
        policy.reset()
        for action in (*history, None):
            if state.current_player() == seat:
                obs, mask = getattr(state, tensor)(seat), state.legal_actions_mask()
                chosen = policy.act({agent: obs}, {agent: mask})[agent]
            if action is not None:
                state.apply_action(action)
        return int(chosen)

    def losses(state: Any, seat: int) -> int:
        if state.is_terminal():
            return int(state.returns()[seat] < 0)
        ours = state.current_player() == seat
        actions = [move(seat, tuple(state.history()))] if ours else state.legal_actions()
        return sum(losses(state.child(action), seat) for action in actions)

    return sum(losses(game.new_initial_state(), seat) for seat in range(game.num_players()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="run folders or checkpoints, of env=openspiel")
    for run in parser.parse_args().runs:
        print(f"{run}: {losing_lines(run)} losing lines")


if __name__ == "__main__":
    main()
