"""The error for problems that the user can fix, and helpers for writing its message."""

import difflib
from collections.abc import Collection, Iterable

_MAX_CHOICES_SHOWN = 30
_MAX_NAMES_SHOWN = 3


class UserError(Exception):
    """A problem in the config or the data. The message says where it is and how to fix it."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or lists them if none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    more = ", …" if len(choices) > _MAX_CHOICES_SHOWN else ""
    return f"The choices are: {', '.join(choices[:_MAX_CHOICES_SHOWN])}{more}."


def counted(count: int, noun: str) -> str:
    """Return a phrase such as "1 record" or "1,200 records"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abbreviated_list(names: Collection[str]) -> str:
    """Return the first few names and a count of the rest, as in "a, b, c and 2 more"."""
    shown = ", ".join(sorted(names)[:_MAX_NAMES_SHOWN])
    hidden = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown
