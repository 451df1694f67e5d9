"""Write rows to the kind of file that its suffix names. No cell ever becomes a formula."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
import pyarrow
from openpyxl.cell import WriteOnlyCell
from pyarrow import parquet

from trunktune.data.cells import as_text
from trunktune.data.io.formula_escape import escape_formula
from trunktune.data.io.workbook_escape import escape_workbook_text
from trunktune.errors import UserError
from trunktune.runtime.local_files import json_line
from trunktune.runtime.outputs import write_output

Row = Mapping[str, Any]

MAX_EXCEL_ROWS = 1_048_575
MAX_EXCEL_COLUMNS = 16_384
MAX_EXCEL_CHARACTERS = 32_767
_ARROW_TYPES = {bool: pyarrow.bool_(), int: pyarrow.int64(), float: pyarrow.float64()}


@dataclass
class TableShape:
    """A table's size, and its columns in order, each with the types of value that it holds."""

    types: dict[str, set[type]] = field(default_factory=dict)
    rows: int = 0
    longest_cell: int = 0

    @classmethod
    def of(cls, rows: Iterable[Row], last: Iterable[str]) -> "TableShape":
        """Return the shape of these rows, with the `last` columns at the end."""
        shape = cls()
        for row in rows:
            shape.add(row)
        shape.put_last(last)
        return shape

    def add(self, row: Row) -> None:
        self.rows += 1
        for column, value in row.items():
            types = self.types.setdefault(column, set())
            if value is not None:
                overflows_int64 = isinstance(value, int) and abs(value) >= 2**63
                types.add(str if overflows_int64 else type(value))
                self.longest_cell = max(self.longest_cell, len(as_text(value)))

    def put_last(self, columns: Iterable[str]) -> None:
        """Move a command's added columns to the end, even after one that only later rows have."""
        for column in columns:
            self.types[column] = self.types.pop(column, set())

    def column_type(self, column: str) -> type:
        """Return the type to write a column as. Mixed or nested values are written as text."""
        types = self.types[column]
        if types == {int, float}:
            return float
        if len(types) == 1 and types <= _ARROW_TYPES.keys():
            return next(iter(types))
        return str


class TableWriter(ABC):
    def __init__(self, file: BinaryIO, shape: TableShape) -> None:
        self.file = file
        self.shape = shape
        self.columns = list(shape.types)
        self.changed_cells = 0

    @abstractmethod
    def write(self, rows: Sequence[Row]) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Finish the file."""

    @property
    def notes(self) -> list[str]:
        """Notes for the user on the cells that could not be written unchanged."""
        return []

    def _typed_value(self, row: Row, column: str) -> Any:
        value = row.get(column)
        if value is not None and self.shape.column_type(column) is str:
            return as_text(value)
        return value


class JsonLinesWriter(TableWriter):
    def write(self, rows: Sequence[Row]) -> None:
        self.file.writelines(map(json_line, rows))
        self.file.flush()


class CsvWriter(TableWriter):
    """Writes CSV with a byte-order mark, without which Excel misreads UTF-8."""

    separator = ","

    def __init__(self, file: BinaryIO, shape: TableShape) -> None:
        super().__init__(file, shape)
        self._stream = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
        self.write([{column: column for column in self.columns}])  # The header.

    def write(self, rows: Sequence[Row]) -> None:
        # A spreadsheet that expects semicolons would split an unquoted cell at each one.
        writer = csv.writer(self._stream, delimiter=self.separator, quoting=csv.QUOTE_ALL)
        for row in rows:
            cells = [as_text(row.get(column)) for column in self.columns]
            escaped = [escape_formula(cell) for cell in cells]
            self.changed_cells += sum(old != new for old, new in zip(cells, escaped, strict=True))
            writer.writerow(escaped)
        self._stream.flush()

    def close(self) -> None:
        self._stream.detach()  # Otherwise it would close the caller's file.

    @property
    def notes(self) -> list[str]:
        if not self.changed_cells:
            return []
        return [
            f"{self.changed_cells:,} cells begin like a formula, so an apostrophe was put before "
            "each. trunktune reads them back without it, unless another program saves the file "
            "again. To keep them unchanged, write .xlsx, .parquet or .jsonl."
        ]


class TsvWriter(CsvWriter):
    separator = "\t"


class ExcelWriter(TableWriter):
    def __init__(self, file: BinaryIO, shape: TableShape) -> None:
        super().__init__(file, shape)
        self._book = openpyxl.Workbook(write_only=True)
        self._sheet = self._book.create_sheet()
        self._sheet.freeze_panes = "A2"
        self._sheet.append([self._make_cell(column) for column in self.columns])

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            values = [self._typed_value(row, column) for column in self.columns]
            self._sheet.append([self._make_cell(value) for value in values])

    def close(self) -> None:
        self._book.save(self.file)

    @property
    def notes(self) -> list[str]:
        if not self.changed_cells:
            return []
        return [
            f"{self.changed_cells:,} cells were truncated to Excel's limit of "
            f"{MAX_EXCEL_CHARACTERS:,} characters."
        ]

    def _make_cell(self, value: Any) -> Any:
        if isinstance(value, int) and abs(value) >= 10**15:  # A spreadsheet keeps only 15 digits.
            value = str(value)
        if value == "":
            return None
        if not isinstance(value, str):
            return value
        text = escape_workbook_text(value)
        if len(text) > MAX_EXCEL_CHARACTERS:
            self.changed_cells += 1
        cell = WriteOnlyCell(self._sheet, text)
        cell.data_type = "s"  # Otherwise openpyxl stores text that starts with = as a formula.
        return cell


class ParquetWriter(TableWriter):
    def __init__(self, file: BinaryIO, shape: TableShape) -> None:
        super().__init__(file, shape)
        types = {
            column: _ARROW_TYPES.get(shape.column_type(column), pyarrow.string())
            for column in self.columns
        }
        self._writer = parquet.ParquetWriter(file, pyarrow.schema(types))

    def write(self, rows: Sequence[Row]) -> None:
        columns = {name: [self._typed_value(row, name) for row in rows] for name in self.columns}
        self._writer.write_table(pyarrow.table(columns, schema=self._writer.schema))

    def close(self) -> None:
        self._writer.close()


_WRITERS: dict[str, type[TableWriter]] = {
    ".csv": CsvWriter,
    ".tsv": TsvWriter,
    ".xlsx": ExcelWriter,
    ".parquet": ParquetWriter,
    ".pq": ParquetWriter,
}


def check_table_fits(path: Path, shape: TableShape) -> None:
    """Raise a `UserError` if a table of this shape cannot be written to this kind of file."""
    suffix = path.suffix.lower()
    if suffix == ".gz":
        raise UserError(f"{path.name} would not be compressed. Write {path.stem}, and gzip that.")
    if suffix != ".xlsx":
        return
    for unit, count, limit in [
        ("rows", shape.rows, MAX_EXCEL_ROWS),
        ("columns", len(shape.types), MAX_EXCEL_COLUMNS),
        ("characters in a cell", shape.longest_cell, MAX_EXCEL_CHARACTERS),
    ]:
        if count > limit:
            raise UserError(
                f"Excel holds up to {limit:,} {unit}, not {count:,}. Write .csv or .parquet."
            )


def is_json_lines(path: Path) -> bool:
    """Return whether a table of this name is written as JSON Lines, as any unknown suffix is."""
    return path.suffix.lower() not in _WRITERS


@contextmanager
def table_writer(file: BinaryIO, path: Path, shape: TableShape) -> Iterator[TableWriter]:
    """Yield a writer to `file`, for the kind of table that the suffix of `path` names."""
    with closing(_WRITERS.get(path.suffix.lower(), JsonLinesWriter)(file, shape)) as writer:
        yield writer


@contextmanager
def open_table_writer(
    path: Path, shape: TableShape, inputs: Iterable[Path], overwrite: bool
) -> Iterator[TableWriter]:
    """Yield a writer whose table goes through `write_output`, and so appears only when whole."""
    with write_output(path, inputs, overwrite) as file, table_writer(file, path, shape) as writer:
        yield writer


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Write rows that all have the same columns, in one pass and without a `TableShape`."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for index, row in enumerate(rows):
            if index == 0:
                writer.writerow(map(escape_formula, row))
            writer.writerow(map(escape_formula, row.values()))
