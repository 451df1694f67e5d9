"""Finding a record's cells by name, and reading them as the user typed them."""

import json
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from trunktune.data.conversation import Row
from trunktune.data.literals import parse_literal
from trunktune.errors import suggestion

MAX_RECORD_CHARACTERS = 16_000_000
MAX_NESTING = 64
_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class BadRecord(Exception):
    """One record cannot be used. The message says why and what to do; the caller adds where."""


class NoColumn(BadRecord):
    """The record lacks a column, or a key inside one."""


class LeftOut(Exception):
    """One record is sound, and not to be trained. The message follows a count of such records."""


class SpeltNumber(float):
    """A JSON number that remembers its spelling, so that a cell `1.10` does not become 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def plain_name(column: str) -> str:
    """`Parent ID ` and `parent_id` name the same column."""
    return "_".join(column.casefold().split())


@lru_cache(maxsize=32)
def _by_plain_name(columns: tuple[str, ...]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for column in columns:
        index.setdefault(plain_name(column), []).append(column)
    return index


def find_column(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    alike = _by_plain_name(tuple(columns)).get(plain_name(name), [])
    if len(alike) > 1:
        raise BadRecord(f"'{name}' could mean any of the columns {alike}. Rename one.")
    return alike[0] if alike else None


def find_path(name: str, columns: Collection[str]) -> list[str] | None:
    """A column, then the keys inside it that dots name. A column with the dot in its name wins."""
    end = len(name)
    while end > 0:
        if column := find_column(name[:end], columns):
            return [column, *name[end:].split(".")[1:]]
        end = name.rfind(".", 0, end)
    return None


def cell(row: Row, name: str) -> Any:
    if name in row:
        return row[name]
    if (path := find_path(name, row)) is None:
        raise NoColumn(f"there is no column '{name}'. {suggestion(name, row)}")
    value = row[path[0]]
    if not path[1:]:
        return value
    value, rest = as_structure(value, f"the column '{path[0]}'"), ".".join(path[1:])
    if isinstance(value, list) and path[1].isdecimal():  # A list may be shorter in this record.
        value = {path[1]: value[int(path[1])] if int(path[1]) < len(value) else None}
    if value is not None and not isinstance(value, dict):
        raise BadRecord(f"'{path[0]}' holds {value!r:.60}, which has no '{path[1]}'.")
    return None if value is None else cell(value, rest)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def truth_of(value: Any) -> bool | None:
    """Of a flag, as JSON, Python or a spreadsheet writes it; None for anything else."""
    if isinstance(value, int | float):
        return bool(value) if value in (0, 1) else None
    return _TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def as_structure(value: Any, what: str) -> Any:
    """A list or an object, which a flat file holds as JSON's or Python's text."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        try:
            parsed = parse_literal(value)
        except ValueError:
            raise BadRecord(f"{what} is not valid JSON ({error}). Mend it.") from None
    check_value(parsed)
    return parsed


def structure_in(value: Any) -> Any:
    """The list or object that a text holds, or else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(BadRecord):
            return as_structure(value, "it")
    return value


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
