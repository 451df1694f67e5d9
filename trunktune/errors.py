"""The one kind of error that is the user's to mend."""

import difflib
from collections.abc import Collection, Iterable

_SHOWN = 3


class UserError(Exception):
    """A fault in the config or the data. The message names the place and the remedy."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them if none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Known: {', '.join(choices[:30])}{', …' if len(choices) > 30 else ''}."


def a_few_of(names: Collection[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(sorted(names)[:_SHOWN]) + more
