"""Game names as people write them."""

import re
from collections.abc import Iterable

from rlplat.errors import Refusal, suggest


def plain_name(written: str) -> str:
    """`spaceinvaders`, from `space_invaders`, `SpaceInvaders` or `ALE/SpaceInvaders-v5`."""
    return re.sub(r"^.*/|(noframeskip)?-v\d+$|[\W_]", "", written.lower())


def find_game(written: str, games: Iterable[str], library: str) -> str:
    by_plain_name = {plain_name(game): game for game in games}
    if plain_name(written) not in by_plain_name:
        raise Refusal(
            f"{library} has no game {written}. {suggest(written, by_plain_name.values())}"
        )
    return by_plain_name[plain_name(written)]
