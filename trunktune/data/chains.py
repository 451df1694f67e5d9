"""Link the rows of a chained table into trees."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trunktune.data.cells import BadRecord, as_text

MAX_CHAIN_DEPTH = 5000


@dataclass(frozen=True)
class Link:
    number: int
    id: str
    parent_id: str

    @classmethod
    def of(cls, number: int, id: Any, parent_id: Any) -> "Link":
        # A spreadsheet writes 1.0 in a column of whole numbers that has gaps.
        own, parent = (re.sub(r"^(-?\d+)\.0+$", r"\1", as_text(v).strip()) for v in (id, parent_id))
        return cls(number, own, parent)


Tree = tuple[list[int], list[int | None]]
"""The numbers of a root's and its descendants' rows, parents first, and each one's parent."""


def link_rows(links: Sequence[Link]) -> Iterator[tuple[int, Tree | BadRecord]]:
    """Each tree under its root's row number. An empty or unknown parent makes a root."""
    by_id: dict[str, Link] = {}
    usable = []
    for link in links:
        if link.id and (first := by_id.setdefault(link.id, link)) is not link:
            problem = f"its id '{link.id}' is also that of row {first.number}."
            yield link.number, BadRecord(f"{problem} Give each row its own id.")
        else:
            usable.append(link)

    children = defaultdict(list)
    for link in usable:
        children[link.parent_id if link.parent_id in by_id else None].append(link)
    reached: set[int] = set()
    for root in children[None]:
        members, depths = [root], [1]
        parents: list[int | None] = [None]
        for place, member in enumerate(members):  # The list grows as it is walked.
            for child in children.get(member.id, ()):
                members.append(child)
                parents.append(place)
                depths.append(depths[place] + 1)
        numbers = [member.number for member in members]
        reached.update(numbers)
        if depths[-1] > MAX_CHAIN_DEPTH:
            problem = f"it starts a chain of more than {MAX_CHAIN_DEPTH:,} rounds. Cut the chain."
            yield from ((number, BadRecord(problem)) for number in numbers)
        else:
            yield root.number, (numbers, parents)

    causes: dict[str, BadRecord] = {}
    for link in usable:
        if link.number not in reached:
            yield link.number, _cycle_above(link, by_id, causes)


def _cycle_above(link: Link, by_id: dict[str, Link], causes: dict[str, BadRecord]) -> BadRecord:
    walked: dict[str, Link] = {}
    while link.id not in walked and link.id not in causes:
        walked[link.id] = link
        link = by_id[link.parent_id]
    if link.id not in causes:
        cycle = list(walked.values())[list(walked).index(link.id) :]
        path = " → ".join(f"row {member.number} ('{member.id}')" for member in [*cycle[:8], link])
        causes[link.id] = BadRecord(f"the parents form a cycle: {path}. Clear one parent_id.")
    causes.update(dict.fromkeys(walked, causes[link.id]))
    return causes[link.id]
