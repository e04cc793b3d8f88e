"""Format 2 wrote a secret as `***env:NAME***`, or as `***number:NAME***`."""

import re
from typing import TypeVar

from rlplat.system.secrets import NUMBER, VARIABLE, map_text

T = TypeVar("T")
PLACEHOLDER = re.compile(r"\*\*\*(env|number):(\w+)\*\*\*")


def with_interpolations(settings: T) -> T:
    """Plain data, with today's interpolation for each placeholder."""

    def interpolation(found: re.Match[str]) -> str:
        variable = f"${{oc.env:{found[2]}}}"
        return variable if found[1] == "env" else f"${{oc.decode:{variable}}}"

    current: T = map_text(settings, "", lambda text, _: PLACEHOLDER.sub(interpolation, text))
    return current


def with_placeholders(settings: T) -> T:
    """Undoes `with_interpolations`."""

    def change(text: str, _: str) -> str:
        return VARIABLE.sub(r"***env:\1***", NUMBER.sub(r"***number:\1***", text))

    earlier: T = map_text(settings, "", change)
    return earlier
