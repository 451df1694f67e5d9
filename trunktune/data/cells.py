"""Finding a record's cells by name, and reading them as the user typed them."""

import json
from collections.abc import Iterable
from typing import Any

from trunktune.data.conversation import Row
from trunktune.errors import suggestion

MAX_RECORD_CHARACTERS = 16_000_000
MAX_NESTING = 64


class BadRecord(Exception):
    """One record cannot be used. The message says why and what to do; the caller adds where."""


def plain_name(column: str) -> str:
    """`Parent ID ` and `parent_id` name the same column."""
    return "_".join(column.casefold().split())


def find_column(name: str, columns: Iterable[str]) -> str | None:
    columns = list(columns)
    if name in columns:
        return name
    alike = [column for column in columns if plain_name(column) == plain_name(name)]
    if len(alike) > 1:
        raise BadRecord(f"'{name}' could mean any of the columns {alike}. Rename one.")
    return alike[0] if alike else None


def cell(row: Row, name: str) -> Any:
    column = name if name in row else find_column(name, row)
    if column is None:
        raise BadRecord(f"there is no column '{name}'. {suggestion(name, row)}")
    return row[column]


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def as_structure(value: Any, what: str) -> Any:
    """A list or an object, which a flat file holds as JSON text."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"{what} is not valid JSON ({error}). Mend it.") from None
    check_value(parsed)
    return parsed


def check_value(value: Any) -> None:
    """Refuse what is too large, too deep, or no Unicode, before anything else walks it."""
    size, level = 0, [value]
    for _ in range(MAX_NESTING + 1):
        deeper: list[Any] = []
        for item in level:
            if isinstance(item, str):
                size += len(item)
                _check_unicode(item)
            elif isinstance(item, dict):
                deeper += [*item, *item.values()]
            elif isinstance(item, list):
                deeper += item
        if size > MAX_RECORD_CHARACTERS:
            raise too_large()
        if not (level := deeper):
            return
    raise too_deep()


def too_large() -> BadRecord:
    return BadRecord(f"the record is longer than {MAX_RECORD_CHARACTERS:,} characters. Split it.")


def too_deep() -> BadRecord:
    return BadRecord(f"the record is nested more than {MAX_NESTING} levels deep. Flatten it.")


def _check_unicode(text: str) -> None:
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError as error:
        broken = ascii(text[error.start])
        raise BadRecord(f"the text holds half a character, {broken}. Remove it.") from None
