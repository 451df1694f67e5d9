"""What the file readers share: opening a file, and finding the header of a table."""

import codecs
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import IO, Any

from trunktune.data.cells import MAX_RECORD_CHARACTERS, BadRecord, BrokenCell, too_large_error
from trunktune.data.conversation import Row
from trunktune.errors import UserError
from trunktune.runtime.buckets import open_filesystem

HEADER_SEARCH_ROWS = 20
_FENCE = "```"  # A table that was copied from a chat often stands between two of these.

NumberedRows = Iterator[tuple[int, Row | BadRecord]]
"""Each row, or the error that it has, comes with the number that an editor shows for it."""


@dataclass(frozen=True)
class DataFile:
    """A local or remote file of records, which may be gzipped.

    `is_header` says whether some column names fit a data format. A reader appends to `notes`
    whatever it changes or skips.
    """

    url: str
    name: str
    encoding: str
    is_header: Callable[[Sequence[str]], bool]
    notes: list[str]

    def open_bytes(self) -> Any:
        return self._open("rb")

    @cached_property
    def has_utf8_mark(self) -> bool:
        """Whether the file starts with UTF-8's byte-order mark, which overrules `encoding`."""
        with self.open_bytes() as stream:
            return bool(stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8)

    @contextmanager
    def open_text(self, errors: str = "strict") -> Iterator[IO[str]]:
        """Open the file as text. Bytes that do not fit the encoding raise a `UserError`."""
        encoding = "utf-8-sig" if self.has_utf8_mark else self.encoding
        try:
            with self._open("rt", encoding=encoding, errors=errors) as stream:
                yield stream
        except UnicodeError:
            raise UserError(
                f"{self.name} is not {self.encoding} text. Save the file as UTF-8, or set "
                "data.encoding to its encoding (cp1252 and utf-16 are common on Windows)."
            ) from None

    def read_lines(self, stream: IO[str]) -> Iterator[str]:
        """Yield the lines, and stop at one that is too long before all of it is in memory."""
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARACTERS), ""), 1):
            if len(line) == MAX_RECORD_CHARACTERS:
                raise UserError(f"{self.name}, line {number}: {too_large_error()}")
            self.refuse_nul(line)
            yield line

    def refuse_nul(self, text: str) -> None:
        """Refuse UTF-16 without a byte-order mark, which can decode as UTF-8 with no error."""
        if "\0" in text:
            raise UserError(
                f"{self.name} has NUL characters, so it is probably not {self.encoding} text. "
                "Save the file as UTF-8, or set data.encoding to its encoding, such as utf-16-le."
            )

    def _open(self, mode: str, **options: str) -> Any:
        filesystem, path = open_filesystem(self.url)
        compression = "gzip" if self.name.lower().endswith(".gz") else None
        return filesystem.open(path, mode, compression=compression, **options)


def read_table(rows: Iterable[tuple[int, list[str]]], file: DataFile) -> NumberedRows:
    """Find the header among numbered lists of cells, and yield the rows below it as records."""
    filled_rows = ((number, cells) for number, cells in rows if any(map(_is_filled, cells)))
    first_rows = list(islice(filled_rows, HEADER_SEARCH_ROWS))
    if not first_rows:
        return
    header_index = _find_header([cells for _, cells in first_rows], file)
    header_number, header_cells = first_rows[header_index]
    header = [name.strip() for name in header_cells]
    repeated = sorted(name for name, count in Counter(header).items() if name and count > 1)
    if repeated:
        raise UserError(
            f"{file.name}, row {header_number}: the header names {repeated} more than once. "
            "Give each column its own name."
        )

    columns = [name or _name_for(index, header) for index, name in enumerate(header)]
    nameless = [column for column, name in zip(columns, header, strict=True) if not name]
    is_fenced = any(cells[0].startswith(_FENCE) for _, cells in first_rows[:header_index])
    is_past_fence = False
    for number, cells in chain(first_rows[header_index + 1 :], filled_rows):
        if [cell.strip() for cell in cells] == header:
            continue  # Files that were concatenated repeat their header.
        if number == header_number + 1 and _continues_header(cells, header, file):
            continue
        if is_past_fence:
            yield number, BadRecord("it follows the Markdown fence that ends the table. Remove it.")
            continue
        if is_fenced and "".join(cells).strip() == _FENCE:
            is_past_fence = True
            continue
        if any(map(str.strip, cells[len(header) :])):
            problem = f"it has {len(cells)} cells, but the header has {len(header)}."
            yield number, BadRecord(f"{problem} Put quotes around text that holds the separator.")
            continue
        cells += [""] * (len(header) - len(cells))
        row = dict(zip(columns, cells, strict=False))
        for column in nameless:
            if not row[column].strip():
                del row[column]
        yield number, row


def _find_header(rows: list[list[str]], file: DataFile) -> int:
    """Return the index of the first row that has a format's columns, or else of the widest."""
    for index, cells in enumerate(rows):
        if file.is_header(cells):
            return index
    # A spreadsheet pads a title with empty cells. No format knows the names of a log's columns.
    untitled = [cells for cells in rows if sum(map(_is_filled, cells)) > 1]
    return rows.index(max(untitled or rows, key=len))


def _continues_header(cells: list[str], header: list[str], file: DataFile) -> bool:
    """Return whether a row repeats the needed names, as one under merged header cells does."""
    repeated = [name for name, cell in zip(header, cells, strict=False) if name == cell.strip()]
    return bool(repeated) and file.is_header(repeated)


def _name_for(index: int, header: list[str]) -> str:
    """Name a nameless column as pandas does. The first, which is pandas' index, stays nameless."""
    name = f"Unnamed: {index}" if index else ""
    while name and name in header:
        name += ".1"
    return name


def _is_filled(cell: str) -> bool:
    return bool(cell.strip()) or isinstance(cell, BrokenCell)
