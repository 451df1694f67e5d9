"""Read pandas' frames and Python's records as a data file would hold them.

pandas is never imported here: a caller who has a frame has imported it already.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from trunktune.config import SPLITS
from trunktune.data.cells import is_blank
from trunktune.data.conversation import Row
from trunktune.data.io.arrow import clean_nulls, to_text
from trunktune.errors import UserError, suggestion
from trunktune.runtime.local_files import scratch_folder

MAX_EXACT_INTEGER = 2**53

Columns = dict[str, list[Any]]


def is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_series(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series)


def holds_frames(value: Any) -> bool:
    """Return whether the value is a frame, or a mapping with frames."""
    return is_frame(value) or (isinstance(value, Mapping) and any(map(is_frame, value.values())))


def frame_rows(frame: Any) -> Iterator[Row]:
    columns = _columns_of(frame)
    _restore_integers([columns])
    return _rows_of(columns)


def series_cells(series: Any) -> list[Any]:
    return [row["cell"] for row in frame_rows(series.reset_index(drop=True).to_frame("cell"))]


def save_as_source(data: Any) -> dict[str, Any]:
    """Save a frame, or one for each split, and return the keys of a source that reads them.

    The files last as long as the process. Their lines are numbered as the frames' rows, from 1.
    """
    frames = {"train": data} if is_frame(data) else _frames_by_split(data)
    tables = {split: _columns_of(frame) for split, frame in frames.items()}
    _restore_integers(list(tables.values()))
    names = {split: f"{'DataFrame' if is_frame(data) else split}.jsonl" for split in tables}
    folder = scratch_folder() / "DataFrames"
    folder.mkdir()
    for split, columns in tables.items():
        with (folder / names[split]).open("w", encoding="utf-8") as file:
            for row in _rows_of(columns):
                # An empty row of a table is skipped, and so is an empty line.
                file.write("\n" if all(map(is_blank, row.values())) else json.dumps(row) + "\n")
    return {
        "source": str(folder / names["train"] if is_frame(data) else folder),
        "split": {} if is_frame(data) else names,
        "subset": None,
        "revision": None,
        "encoding": "utf-8",
    }


def as_row(record: Mapping[Any, Any]) -> Row:
    return {str(name): as_cell(cell) for name, cell in record.items()}


def as_cell(value: Any) -> Any:
    """Return a value as JSON would hold it. numpy and pandas have types of their own."""
    if type(value) is str:
        return value
    try:
        text = json.dumps(value, default=_as_json_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"The cell {value!r:.60} cannot be written as JSON: {error}.") from None
    return json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))


def _as_json_value(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # Widened to 64 bits directly, 0.1 would read 0.10000000149011612.
    if isinstance(value, np.ndarray | np.integer | np.bool_):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=str)  # Its own order differs from one process to the next.
    return None if type(value).__name__ in ("NAType", "NaTType") else to_text(value)


def _frames_by_split(data: Any) -> Mapping[str, Any]:
    if not isinstance(data, Mapping) or not data or not all(map(is_frame, data.values())):
        raise UserError(
            "data must be a pandas DataFrame, or a dict that has one for each split, not "
            f"{data!r:.60}. A path goes in data.source, and pandas.DataFrame takes a list of dicts."
        )
    for name in data:
        if name not in SPLITS:
            raise UserError(f"data: '{name}' is not a split. {suggestion(str(name), SPLITS)}")
    return data


def _columns_of(frame: Any) -> Columns:
    """Return the cells of each column. A level of the index counts as one only if it has a name."""
    if frame.columns.nlevels > 1:
        raise UserError("The DataFrame's columns have several levels. Give each column one name.")
    names = [str(name).strip() for name in frame.columns]
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise UserError(
            f"The DataFrame names {repeated} more than once. Give each column its own name."
        )
    series = {
        str(name): frame.index.get_level_values(level).to_series()
        for level, name in enumerate(frame.index.names)
        if name is not None and str(name) not in names
    }
    series |= {name: frame.iloc[:, position] for position, name in enumerate(names)}
    return {name: _cells_of(name, column) for name, column in series.items()}


def _cells_of(name: str, column: Any) -> list[Any]:
    # pandas writes dates as in a CSV file: without a time of day, if none of them has one.
    values = column.astype(str) if column.dtype.kind in "mM" else column
    is_arrow = hasattr(column.dtype, "pyarrow_dtype")
    cells = []
    for value, is_missing in zip(values.array, column.isna(), strict=True):
        cell = None if is_missing else as_cell(value)
        if is_arrow or isinstance(value, np.ndarray):  # pandas reads Parquet's lists as arrays.
            cell = clean_nulls({name: cell})[name]
        cells.append(cell)
    return cells


def _restore_integers(tables: Sequence[Columns]) -> None:
    """Undo what pandas does to a column of whole numbers that has a gap: it makes them floats.

    The tables are judged together, so that a number is written alike in every split.
    """
    for name in {name for table in tables for name in table}:
        columns = [table[name] for table in tables if name in table]
        cells = [cell for column in columns for cell in column]
        if None in cells and all(cell is None or _is_whole(cell) for cell in cells):
            for column in columns:
                column[:] = [None if cell is None else int(cell) for cell in column]


def _is_whole(cell: Any) -> bool:
    if isinstance(cell, float):
        return cell.is_integer() and abs(cell) <= MAX_EXACT_INTEGER
    return type(cell) is int


def _rows_of(columns: Columns) -> Iterator[Row]:
    for cells in zip(*columns.values(), strict=True):
        yield dict(zip(columns, cells, strict=True))
