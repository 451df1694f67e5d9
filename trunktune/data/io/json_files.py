"""Read JSON and JSON Lines files. Either kind is often saved under the other's suffix."""

import codecs
import json
from collections.abc import Iterable
from typing import Any

from trunktune.data.cells import BadRecord, FloatWithText, InvalidJson, too_deep_error
from trunktune.data.chat_messages import is_message
from trunktune.data.conversation import Row
from trunktune.data.io.data_file import DataFile, NumberedRows
from trunktune.errors import UserError

# pandas and Python write an empty cell as a bare NaN.
_DECODER = json.JSONDecoder(
    parse_float=FloatWithText, parse_constant=lambda word: None if word == "NaN" else float(word)
)
_MAY_END_EARLY = "trunktune.may_end_early"


def _replace_unfinished_character(error: UnicodeError) -> tuple[str, int]:
    """A file that is being written may end inside a character, which spoils only its last line."""
    if isinstance(error, UnicodeDecodeError) and error.reason == "unexpected end of data":
        return "\ufffd", error.end
    raise error


codecs.register_error(_MAY_END_EARLY, _replace_unfinished_character)


def read_json_lines(file: DataFile) -> NumberedRows:
    with file.open_text(_MAY_END_EARLY) as stream:
        start = stream.read(2**16).lstrip()
    return read_json(file) if _starts_list_of_records(start) else _read_each_line(file)


def read_json(file: DataFile) -> NumberedRows:
    with file.open_text() as stream:
        text = stream.read()
    file.refuse_nul(text)
    if not text or text.isspace():
        return iter(())
    try:
        document = _DECODER.decode(text)
    except RecursionError:
        raise UserError(f"{file.name}: {too_deep_error()}") from None
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data":
            return _read_each_line(file)  # More follows the first value, so this is JSON Lines.
        raise UserError(f"{file.name}: not valid JSON ({error}). Fix that line.") from None
    return enumerate(map(_to_row, _find_records(document, file)), 1)


def _starts_list_of_records(text: str) -> bool:
    """Tell one list of all the records from JSON Lines in which each line is a list of messages."""
    if not text.startswith("["):
        return False
    try:
        first_item, _ = _DECODER.raw_decode(text[1:].lstrip())
    except (ValueError, RecursionError):
        return True
    if not isinstance(first_item, dict):
        return False
    # OpenAssistant's records look like messages.
    return not is_message(first_item) or "message_id" in first_item


def _read_each_line(file: DataFile) -> NumberedRows:
    with file.open_text(_MAY_END_EARLY) as stream:
        for number, line in enumerate(file.read_lines(stream), 1):
            if line.strip():
                yield number, _parse_line(line)


def _parse_line(line: str) -> Row | BadRecord:
    try:
        return _to_row(_DECODER.decode(line))
    except RecursionError:
        return too_deep_error()
    except ValueError as error:
        reason = str(error).replace("line 1 ", "")
        return InvalidJson(f"not valid JSON ({reason}). Write one object on each line.")


def _to_row(value: Any) -> Row | BadRecord:
    """Make a row of a JSON value. A number that Python would spell differently becomes text."""
    if isinstance(value, list):
        return {"messages": value}
    if not isinstance(value, dict):
        return BadRecord('a record must be a JSON object, such as {"text": "…"}.')
    return {
        key: cell.text if isinstance(cell, FloatWithText) and cell.text != repr(cell) else cell
        for key, cell in value.items()
    }


def _find_records(document: Any, file: DataFile) -> Iterable[Any]:
    """Return a document's records. An object is a table, wraps a list, or is itself one record."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    values = document.values()
    if values and all(map(_has_row_numbers_as_keys, values)):  # pandas' orient="columns".
        return _join_keyed_columns(document)
    if _has_row_numbers_as_keys(document) and all(isinstance(row, dict) for row in values):
        return values  # pandas' orient="index".
    if file.is_header(list(document)):
        return _records_from_columns(document)

    list_keys = {key for key, value in document.items() if isinstance(value, list)}
    if list_keys - {"index"} == {"columns", "data"}:  # pandas' orient="split".
        names = [str(name) for name in document["columns"]]
        return (
            dict(zip(names, row, strict=True)) if isinstance(row, list) else row
            for row in document["data"]
        )
    if len(list_keys) != 1:
        return [document]
    (records_key,) = list_keys
    # pandas' orient="table" adds a schema, which holds no data.
    if other_keys := [key for key in document if key not in (records_key, "schema")]:
        file.notes.append(
            f"{file.name}: these keys beside the records are not read: "
            f"{', '.join(other_keys[:20])}."
        )
    return document[records_key]


def _has_row_numbers_as_keys(value: Any) -> bool:
    return isinstance(value, dict) and "".join(value).isdigit()


def _records_from_columns(document: dict[str, Any]) -> Iterable[Row]:
    """Read an object whose keys are a format's columns, as a table or else as one record.

    `to_dict` gives each column as a list. pandas gives it as an object, with the index as keys.
    """
    columns = list(document.values())
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        # If every list holds objects, those are the messages of one record.
        if any(column and not isinstance(column[0], dict) for column in columns):
            return (dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True))
    elif len(columns) > 1 and all(isinstance(column, dict) for column in columns):
        have_same_keys = all(column.keys() == columns[0].keys() for column in columns)
        if have_same_keys and not is_message(columns[0]):
            return _join_keyed_columns(document)
    return [document]


def _join_keyed_columns(columns: dict[str, dict[str, Any]]) -> Iterable[Row]:
    """Yield a row for each key of the first column."""
    for row_key in next(iter(columns.values())):
        yield {name: column.get(row_key) for name, column in columns.items()}
