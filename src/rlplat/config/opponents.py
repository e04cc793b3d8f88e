"""Who plays the seats that the learner does not."""

from dataclasses import dataclass
from typing import Any, Literal

from rlplat.config.types import Fraction, PositiveCount, Settings, Target
from rlplat.errors import Refusal

MOST_PAST_SELVES = 1000


@dataclass(kw_only=True)
class OpponentConfig(Settings):
    kind: Literal["none", "pool", "random", "frozen", "bot"] = "none"
    run: str | None = None
    name: str | Target | None = None
    teams: list[str] | None = None
    size: PositiveCount = 10
    every: PositiveCount = 5_000
    current: Fraction = 0.5

    def __post_init__(self) -> None:
        for kind, key, what in (("frozen", "run", "RUN"), ("bot", "name", "NAME")):
            if self.kind == kind and getattr(self, key) is None:
                raise Refusal(f"opponent={kind} needs opponent.{key}={what}.")
            if self.kind != kind and getattr(self, key) is not None:
                raise Refusal(f"opponent.{key} is for opponent={kind}. Add that, or leave it out.")
        if self.teams is not None and self.kind not in ("random", "frozen", "bot"):
            raise Refusal(
                "opponent.teams names teams that never learn, so they need opponent=random, "
                "frozen or bot.\nUnder none or pool the learner takes every seat."
            )
        if self.size > MOST_PAST_SELVES:
            raise Refusal(f"opponent.size={self.size} is past the limit of {MOST_PAST_SELVES:,}.")
        if self.kind == "pool" and self.current == 1:
            raise Refusal("With opponent.current=1 no past self would play. Use opponent=none.")


def gathered(given: Any) -> Any:
    """With a `_target_` and its arguments under `name`, and one team as a list of one."""
    if not isinstance(given, dict):
        return given
    ours = {key: x for key, x in given.items() if key in OpponentConfig.__dataclass_fields__}
    bot = {key: x for key, x in given.items() if key not in ours}
    if isinstance(ours.get("teams"), str):
        ours["teams"] = [ours["teams"]]
    if bot.get("_target_") is None:
        bot.pop("_target_", None)
        return ours | bot
    if ours.get("name") is not None:
        raise Refusal("opponent.name and opponent._target_ both name the bot. Drop one.")
    return ours | {"name": bot}
