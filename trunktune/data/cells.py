"""Find a record's cells by name, and read them as the user typed them."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from trunktune.data.conversation import Row
from trunktune.data.python_literals import parse_literal
from trunktune.errors import suggestion

MAX_RECORD_CHARACTERS = 16_000_000
MAX_NESTING = 64
# PostgreSQL writes `t` and `f`, and a spreadsheet saves TRUE and FALSE in its own language.
_FLAGS = {
    **dict.fromkeys(["true", "yes", "t", "y", "wahr", "vrai", "verdadero", "verdadeiro"], True),
    **dict.fromkeys(["vero", "waar", "prawda", "истина"], True),
    **dict.fromkeys(["false", "no", "f", "n", "falsch", "faux", "falso"], False),
    **dict.fromkeys(["onwaar", "fałsz", "ложь"], False),
}
_ZERO_OR_ONE = re.compile(r"([01])([.,]0+)?(e[-+]?0+)?")
# A message or a block is context only, and not trained on, if one of these flags has this value.
CONTEXT_FLAGS = {
    "weight": False,
    "train": False,
    "training": False,
    "trainable": False,
    "loss": False,
    "loss_mask": False,
    "step_loss_mask": False,
    "masked": True,
}


class BadRecord(Exception):
    """A record cannot be used. The message says why and what to do; the caller adds where."""


class MissingColumn(BadRecord):
    """The record lacks a column, or a key inside one."""


class InvalidJson(BadRecord):
    """A line does not parse. At the end of a log, its writer has not finished it."""


class LeftOut(Exception):
    """A record is valid but must not be trained on. The message completes "left out 3 records"."""

    def __init__(self, reason: str, mark: str | None = None) -> None:
        super().__init__(reason)
        self.mark = mark  # The column that marks the record as a bad example, if one does.


class BrokenCell(str):
    """A workbook's cell that has no value. It makes its record bad only if its column is read."""

    problem: str

    @classmethod
    def of(cls, shown: str, problem: str) -> Self:
        cell = cls(shown)
        cell.problem = problem
        return cell


class FloatWithText(float):
    """A JSON number that remembers how it was typed, so that a cell `1.10` does not become 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def normalise_column(column: str) -> str:
    """Return a name without its case and spacing, so that `Parent ID ` matches `parent_id`."""
    return "_".join(column.casefold().split())


@lru_cache(maxsize=32)
def _index_columns(columns: tuple[str, ...]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for column in columns:
        index.setdefault(normalise_column(column), []).append(column)
    return index


def find_column(name: str, columns: Collection[str]) -> str | None:
    """Return the column with this exact name, or else the one that differs in case or spacing."""
    if name in columns:
        return name
    matches = _index_columns(tuple(columns)).get(normalise_column(name), [])
    if len(matches) > 1:
        raise BadRecord(f"'{name}' could mean any of the columns {matches}. Rename one.")
    return matches[0] if matches else None


def find_path(name: str, columns: Collection[str]) -> list[str] | None:
    """Split a dotted name into a column and the keys inside it. The longest column name wins."""
    end = len(name)
    while end > 0:
        if column := find_column(name[:end], columns):
            return [column, *name[end:].split(".")[1:]]
        end = name.rfind(".", 0, end)
    return None


def get_cell(row: Row, name: str) -> Any:
    """Return the value of a column, or of a dotted path such as `answers.text.0`."""
    if name in row:
        return _unless_broken(row[name])
    path = find_path(name, row)
    if path is None:
        raise MissingColumn(f"there is no column '{name}'. {suggestion(name, row)}")
    column, *keys = path
    value = _unless_broken(row[column])
    if not keys:
        return value
    value = parse_structure(value, f"the column '{column}'")
    if value is None:
        return None
    if isinstance(value, list) and keys[0].isdecimal():
        index = int(keys[0])
        # The list may be shorter in this record than in others.
        value = {keys[0]: value[index] if index < len(value) else None}
    if not isinstance(value, dict):
        raise BadRecord(f"'{column}' holds {value!r:.60}, which has no '{keys[0]}'.")
    return get_cell(value, ".".join(keys))


def _unless_broken(cell: Any) -> Any:
    if isinstance(cell, BrokenCell):
        raise BadRecord(cell.problem)
    return cell


def first_value(mapping: dict[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that is present and not None."""
    return next((mapping[key] for key in keys if mapping.get(key) is not None), None)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def parse_flag(value: Any) -> bool | None:
    """Read true or false as JSON, Python or a spreadsheet writes it, or else return None."""
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    if isinstance(value, str):
        text = value.strip().lower()
        number = _ZERO_OR_ONE.fullmatch(text)
        return number[1] == "1" if number else _FLAGS.get(text)
    return None


def is_marked_as_context(fields: dict[str, Any]) -> bool:
    """Return whether a flag of a message or a block says that it is not to be trained on."""
    return any(
        parse_flag(fields[key]) is value for key, value in CONTEXT_FLAGS.items() if key in fields
    )


def is_context_flag(key: str, value: Any) -> bool:
    return key in CONTEXT_FLAGS and parse_flag(value) is not None


def as_text(value: Any) -> str:
    """Return text unchanged, None as empty text, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def as_list(value: Any) -> list[Any]:
    """Wrap a single value in a list. An empty value gives an empty list."""
    if isinstance(value, list):
        return value
    return [value] if value else []


def parse_structure(value: Any, description: str) -> Any:
    """Parse a list or an object that a flat file holds as text, in JSON or Python's notation.

    A value that is not text is returned unchanged. `description` names the value in the error.
    """
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        try:
            parsed = parse_literal(value)
        except ValueError:
            raise BadRecord(f"{description} is not valid JSON ({error}). Fix it.") from None
    check_value(parsed)
    return parsed


def try_parse_structure(value: Any) -> Any:
    """Return the list or object that a text holds, or else the value unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(BadRecord):
            return parse_structure(value, "it")
    return value


def check_value(value: Any) -> None:
    """Refuse a value that is too large, too deep or invalid Unicode, before other code walks it."""
    size = 0
    level = [value]
    for _ in range(MAX_NESTING + 1):
        next_level: list[Any] = []
        for item in level:
            if isinstance(item, str):
                size += len(item)
                if not item.isascii():
                    _check_unicode(item)
            elif isinstance(item, dict):
                next_level += [*item, *item.values()]
            elif isinstance(item, list):
                next_level += item
        if size > MAX_RECORD_CHARACTERS:
            raise too_large_error()
        if not next_level:
            return
        level = next_level
    raise too_deep_error()


def too_large_error() -> BadRecord:
    return BadRecord(f"the record is longer than {MAX_RECORD_CHARACTERS:,} characters. Split it.")


def too_deep_error() -> BadRecord:
    return BadRecord(f"the record is nested more than {MAX_NESTING} levels deep. Flatten it.")


def _check_unicode(text: str) -> None:
    """Refuse a lone surrogate, which a JSON escape can spell but UTF-8 cannot store."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        surrogate = ascii(text[error.start])
        raise BadRecord(
            f"the text holds an incomplete Unicode character, {surrogate}. Remove it."
        ) from None
