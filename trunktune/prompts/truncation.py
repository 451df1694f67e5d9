"""Where a long chat may be cut."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from trunktune.data.conversation import Message


def round_starts(messages: Sequence[Message], history: Sequence[int], earliest: int) -> list[int]:
    """The messages that a history may begin with, from `earliest` on.

    Only a user's message opens a round, so a tool call and its result leave together.
    """
    users = [index for index in history if messages[index].role == "user"]
    return [earliest, *(index for index in users[1:] if index > earliest)]


def from_round(messages: Sequence[Message], history: Sequence[int], start: int) -> list[int]:
    return [index for index in history if index >= start or messages[index].role == "system"]


def first_fitting(starts: Sequence[int], fits: Callable[[int], bool]) -> int:
    """The earliest start that fits, else the last. It is usually among the first few."""
    low, high = 0, 0
    while high < len(starts) - 1 and not fits(starts[high]):
        low, high = high + 1, min(2 * high + 1, len(starts) - 1)
    return starts[bisect_left(starts, True, low, high, key=fits)]
