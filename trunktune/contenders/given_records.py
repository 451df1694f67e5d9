"""Turn what a caller passes to `Model.predict` into rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trunktune.data.conversation import Row
from trunktune.data.io.frames import as_cell, as_row, frame_rows, is_frame, is_series, series_cells
from trunktune.errors import UserError


def given_rows(records: Any, columns: Sequence[str], shared: Row) -> Iterator[Row]:
    """Yield a row for each record. `columns` are those of the model's prompt; a chat has none.

    A text that is given alone gets the `shared` cells, which every training record had.
    """
    if is_frame(records):
        yield from frame_rows(records)
        return
    if _is_one_record(records, columns):
        raise UserError(
            f"The records must be a list or a DataFrame, not one {type(records).__name__}. To ask "
            "one question, put it in a list."
        )
    for record in series_cells(records) if is_series(records) else records:
        if hasattr(record, "items"):
            yield as_row(record)
        else:
            yield _row_for_cell(as_cell(record), columns, shared)


def _is_one_record(records: Any, columns: Sequence[str]) -> bool:
    """Return whether going through the value would give letters, keys or the cells of one row."""
    if is_series(records):
        return any(name in records.index for name in columns or ["messages"])
    is_collection = isinstance(records, Iterable) and not isinstance(records, str | bytes)
    return not is_collection or hasattr(records, "items")


def _row_for_cell(cell: Any, columns: Sequence[str], shared: Row) -> Row:
    if cell is None or cell == "":
        return {}
    if isinstance(cell, list):
        if columns or not all(isinstance(message, dict) for message in cell):
            raise UserError(f"A record must be a dict or a string, not {cell!r:.60}.")
        return {"messages": cell}
    if len(columns) > 1:
        raise UserError(
            f"This model reads the columns {list(columns)}, so {cell!r:.60} is not enough. Pass a "
            "DataFrame, or a list of dicts, with those columns."
        )
    if columns:
        return shared | {columns[0]: cell}
    return shared | {"messages": [{"role": "user", "content": str(cell)}]}
