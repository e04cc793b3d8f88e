"""The ways a command ends badly, each with its exit status."""

import difflib
from collections.abc import Iterable


class RlplatError(Exception):
    """An error whose message is written for the user, and is shown without a traceback."""

    exit_status = 1


class Refusal(RlplatError):
    """Bad config, bad input, or a run that does not fit. Nothing was trained."""

    exit_status = 2


class RunFailed(RlplatError):
    """A run that started and cannot go on. Its last checkpoint is intact."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a mistyped word, or else lists them."""
    options = sorted(choices)
    by_lower_case = {option.lower(): option for option in options}
    if nearest := difflib.get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    return f"Choose from: {', '.join(options[:30])}{', …' if len(options) > 30 else '.'}"
