"""Fill and parse patterns: the `{column}` templates in `prompt.input` and `prompt.output`."""

import json
import re
from collections.abc import Mapping
from functools import cache
from itertools import islice

from trunktune.config import PatternConfig
from trunktune.data.cells import as_text, get_cell, normalise_column
from trunktune.data.conversation import Message, Role, Row, split_reasoning
from trunktune.errors import UserError

MAX_PARSES = 1000
# `str.format` is not used, because it reads dots, colons and brackets in a column's name as code.
_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[^{}]+|[{}]")


@cache
def _pieces(pattern: str) -> tuple[tuple[str, bool], ...]:
    """Return the text of each piece of the pattern, and whether it is a column's name."""
    pieces: list[tuple[str, bool]] = []
    for match in _PIECE.finditer(pattern):
        text, column = match.group(0, 1)
        if column:
            pieces.append((column, True))
        elif text in ("{{", "}}"):
            pieces.append((text[0], False))
        elif text in ("{", "}"):
            raise UserError(
                f"prompt: {pattern!r} has an unmatched '{text}'. "
                "Write {column} to insert a cell, and {{ or }} for a literal brace."
            )
        else:
            pieces.append((text, False))
    return tuple(pieces)


@cache
def columns_of(pattern: str | None) -> tuple[str, ...]:
    """Return the columns that the pattern names, sorted and without repeats."""
    return tuple(sorted({text for text, is_column in _pieces(pattern or "") if is_column}))


def only_column(pattern: str | None) -> str | None:
    """Return the pattern's column, or None unless it names exactly one."""
    columns = columns_of(pattern)
    return columns[0] if len(columns) == 1 else None


def literal_text(pattern: str | None) -> str:
    return "".join(text for text, is_column in _pieces(pattern or "") if not is_column)


def without_literal_text(patterns: PatternConfig) -> PatternConfig:
    """Keep only the columns, which suffice to split a table and survive edits to the text."""
    if patterns.input is None:
        return PatternConfig()
    if not columns_of(patterns.input):
        raise UserError(
            "prompt.input names no column, so every prompt would be the same. Add a {column}."
        )
    reduced = {}
    for key, pattern in patterns.only(PatternConfig):
        if pattern is not None:
            reduced[key] = " ".join("{" + column + "}" for column in columns_of(pattern))
    return PatternConfig(**reduced)


def scored_part(pattern: str | None) -> str | None:
    """Return an output pattern without its reasoning block, which is not scored."""
    return split_reasoning(pattern)[1] if pattern else pattern


def fill_pattern(
    pattern: str, row: Row, role: Role, renamed: Mapping[str, str] | None = None
) -> Message:
    """Build a message from the row's cells. Only the pattern's literal text is marked trusted.

    The message's `cells` are ordered by the names that the columns had before they were `renamed`,
    so that a rename changes no hash.
    """
    columns = columns_of(pattern)
    if renamed:
        columns = _in_original_order(columns, tuple(renamed.items()))
    values = {column: as_text(get_cell(row, column)) for column in columns}
    message = Message(role, "", cells=" ".join(values.values()) if values else None)
    for text, is_column in _pieces(pattern):
        if is_column:
            message.content += values[text]
        else:
            start = len(message.content)
            message.trusted.append((start, start + len(text)))
            message.content += text
    return message


@cache
def _in_original_order(
    columns: tuple[str, ...], renames: tuple[tuple[str, str], ...]
) -> tuple[str, ...]:
    return tuple(sorted(columns, key=lambda column: _original_name(column, dict(renames), columns)))


def _original_name(column: str, renamed: Mapping[str, str], in_use: tuple[str, ...]) -> str:
    """Follow a column, or the start of a dotted path, back through each rename at most once.

    An old name that is `in_use` has passed to another column, so its own rename is that one's.
    """
    for old, new in renamed.items():
        depth = new.count(".") + 1
        parts = column.split(".")
        if normalise_column(".".join(parts[:depth])) == normalise_column(new):
            earlier = ".".join([old, *parts[depth:]])
            if earlier in in_use:
                return earlier
            remaining = {name: renamed[name] for name in renamed if name != old}
            return _original_name(earlier, remaining, in_use)
    return column


def parse_cells(text: str, pattern: str) -> list[dict[str, str]]:
    """Return each row from which `fill_pattern` could have made the text, ignoring outer spaces.

    There are several when a cell contains the text that separates it from the next.
    """
    columns = []
    literals = [""]  # The text before, between and after the columns.
    for piece, is_column in _pieces(pattern):
        if is_column:
            columns.append(piece)
            literals.append("")
        else:
            literals[-1] += piece
    text = text.strip()
    opening = literals[0].lstrip()
    closing = literals[-1].rstrip()
    if not columns or not text.startswith(opening) or not text[len(opening) :].endswith(closing):
        return []

    # Each parse lists the cells found so far, followed by the text that is still to be split.
    parses = [[text[len(opening) : len(text) - len(closing)]]]
    for separator in literals[1:-1]:
        extended = (
            [*cells, rest[: match.start()], rest[match.end() :]]
            for *cells, rest in parses
            for match in re.finditer(re.escape(separator), rest)
        )
        parses = list(islice(extended, MAX_PARSES))
    return [dict(zip(columns, cells, strict=True)) for cells in parses]


def cells_for(text: str, pattern: str) -> dict[str, str] | None:
    """Return the cells of a text that follows the pattern, or else take it for the only cell."""
    if parses := parse_cells(text, pattern):
        return parses[0]
    column = only_column(pattern)
    return {column: text} if column else None


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
