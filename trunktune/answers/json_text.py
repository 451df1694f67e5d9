"""Parse, compare and write JSON answers, keeping each number as it was typed."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from trunktune.data.cells import BadRecord, FloatWithText, check_value, too_deep_error

Schema = dict[str, Any]
Separators = tuple[str, str]
"""The text that follows an item and the text that follows a key, as in `json.dumps`."""

SEPARATOR_STYLES: tuple[Separators, ...] = ((", ", ": "), (",", ":"), (",", ": "), (", ", ":"))
_ENCODER = json.JSONEncoder(ensure_ascii=False)


class JsonPiece(NamedTuple):
    """A scalar, a key or a punctuation mark, and the path of the value that it belongs to."""

    text: str
    path: str
    is_number: bool = False


def parse_json(text: str) -> Any:
    """Parse an answer strictly: a duplicate key, NaN or Infinity raises `BadRecord` too."""
    try:
        value = json.loads(
            text,
            parse_float=FloatWithText,
            parse_constant=reject_constant,
            object_pairs_hook=_dict_without_duplicates,
        )
    except ValueError as error:
        raise BadRecord(f"the answer is not valid JSON ({error}).") from None
    except RecursionError:
        raise too_deep_error() from None
    check_value(value)
    return value


def read_json(text: str) -> Any:
    """Return the text's value. If it is no JSON, return NaN, which equals no value."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return math.nan


def is_same_json(first: Any, second: Any) -> bool:
    """Compare as `json_match` does: 1.0 is 1 but not true, and only a list's order matters."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            is_same_json(value, second[key]) for key, value in first.items()
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same_json, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def format_json(value: Any, separators: Separators) -> str:
    """Write a value on one line, escaping only the characters that must be escaped."""
    return "".join(piece.text for piece in json_pieces(value, separators))


def json_pieces(value: Any, separators: Separators, path: str = "$") -> Iterator[JsonPiece]:
    comma, colon = separators
    if isinstance(value, dict):
        yield JsonPiece("{", path)
        for index, (key, item) in enumerate(value.items()):
            yield JsonPiece((comma if index else "") + _scalar_text(key) + colon, path)
            yield from json_pieces(item, separators, f"{path}.{key}")
        yield JsonPiece("}", path)
    elif isinstance(value, list):
        yield JsonPiece("[", path)
        for index, item in enumerate(value):
            if index:
                yield JsonPiece(comma, path)
            yield from json_pieces(item, separators, f"{path}[{index}]")
        yield JsonPiece("]", path)
    else:
        yield JsonPiece(_scalar_text(value), path, type(value) in (int, FloatWithText))


def matching_separators(text: str, value: Any) -> list[Separators]:
    """Return each style of separators with which writing `value` gives exactly `text`."""
    # JSON escapes control characters, so they can stand in for the separators of every style.
    placeholders = ("\0", "\1")
    spellings = {format_json(value, placeholders), json.dumps(value, separators=placeholders)}
    return [
        (comma, colon)
        for comma, colon in SEPARATOR_STYLES
        if any(text == written.replace("\0", comma).replace("\1", colon) for written in spellings)
    ]


def _scalar_text(value: Any) -> str:
    if isinstance(value, FloatWithText):
        return value.text
    return _ENCODER.encode(value).replace("\x7f", "\\u007f")


def _dict_without_duplicates(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


def reject_constant(constant: str) -> NoReturn:
    """Reject NaN and Infinity, which Python's parser would otherwise accept."""
    raise ValueError(f"JSON does not allow {constant} as a number")
