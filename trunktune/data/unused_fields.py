"""Report a source's unused fields. Each field is used, harmless, or named to the user once."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from trunktune.data.cells import LeftOut, find_path, is_blank, normalise_column, try_parse_structure
from trunktune.data.conversation import Conversation, Row
from trunktune.errors import counted

MAX_FIELDS_LISTED = 20
_HARMLESS_COLUMN = re.compile(
    r"(.*[_-])?(id|uuid)|idx|index|unnamed:_0|__index_level_\d+__|date|timestamp|schemaversion"
    r"|(created|updated)(_at|_date)?|parallel_tool_calls|"
)


@lru_cache(maxsize=2**16)
def is_harmless(column: str) -> bool:
    """Return whether a column is bookkeeping, such as an id, a date or a nameless index."""
    return bool(_HARMLESS_COLUMN.fullmatch(normalise_column(column)))


@dataclass
class SourceUsage:
    """Tracks what was and was not used of one source. Each count is a number of records."""

    unread: Counter[str] = field(default_factory=Counter)
    remarks: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    used: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)
    """The columns that have marked a record as a bad example."""

    def leave_out(self, reason: LeftOut) -> None:
        self.left_out[str(reason)] += 1
        if reason.mark:
            self.marks.add(reason.mark)

    def add(self, conversation: Conversation, used: Collection[str]) -> None:
        """Count one record, of which the columns and dotted paths in `used` were read."""
        unused = (name for row in conversation.rows for name in _find_unused(row, used))
        # A name counts once for all of a record's rows, and the columns keep their order.
        for name in (*dict.fromkeys(unused), *sorted(conversation.unread)):
            self.unread[name] += 1
        for remark in conversation.remarks:
            self.remarks[remark] += 1
        self.used.update(used)

    def notes(self, source: str) -> Iterator[str]:
        for reason, count in self.left_out.items():
            yield f"{source}: left out {counted(count, 'record')} {reason}."
        for remark, count in sorted(self.remarks.items()):
            yield f"{source} has {counted(count, 'record')} {remark}."
        if self.unread:
            listed = self.unread.most_common(MAX_FIELDS_LISTED)
            listing = ", ".join(
                f"{name:.60} ({counted(count, 'record')})" for name, count in listed
            )
            if len(self.unread) > len(listed):
                listing += f" and {len(self.unread) - len(listed):,} more"
            yield f"{source}: the model never sees these unused fields: {listing}."


def _find_unused(row: Row, used: Collection[str], prefix: str = "") -> Iterator[str]:
    """Yield a row's unused columns, and the unused keys inside a column that is used in part."""
    if all(column in used for column in row):
        return
    fully_used = set()
    used_inside: dict[str, list[str]] = {}
    for name in used:
        column, *keys = find_path(name, row) or [name]
        if keys:
            used_inside.setdefault(column, []).append(".".join(keys))
        else:
            fully_used.add(column)
    for column, value in row.items():
        if not column and not str(value).isdigit():
            yield f"{prefix}the nameless column"
        if column in fully_used or is_blank(value) or is_harmless(column):
            continue
        if column not in used_inside:
            yield prefix + column
            continue
        nested = try_parse_structure(value)
        if isinstance(nested, list):
            nested = {str(index): item for index, item in enumerate(nested)}
        if isinstance(nested, dict):
            yield from _find_unused(nested, used_inside[column], f"{prefix}{column}.")
