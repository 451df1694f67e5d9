"""Read CSV and TSV files, whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import Any

from trunktune.data.cells import MAX_RECORD_CHARACTERS, too_large_error
from trunktune.data.io.data_file import HEADER_SEARCH_ROWS, DataFile, NumberedRows, read_table
from trunktune.data.io.formula_escape import unescape_formula
from trunktune.errors import UserError

SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"  # A file that holds this character is refused.
_QUOTED_LINE = re.compile(r'"([^"]|"")*"([,\t]"([^"]|"")*")*\n?')


def read_delimited(file: DataFile) -> NumberedRows:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    with file.open_text() as stream:
        lines = file.read_lines(stream)
        first_lines = list(islice(lines, 5 * HEADER_SEARCH_ROWS))
        separator = max(SEPARATORS, key=lambda option: _rank_separator(option, first_lines, file))
        header = _find_header(_first_rows(first_lines, separator), file)
        quotes_are_text = separator == "\t" and _has_literal_quotes(file)
        if len(header) == 1:
            separator = _NO_SEPARATOR  # The file's own is unknown, so any other may be unquoted.
        reader = csv.reader(
            chain(first_lines, lines),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if quotes_are_text else csv.QUOTE_MINIMAL,
            skipinitialspace=_has_space_after_separators(header),
            strict=True,
        )
        is_own_file = file.has_utf8_mark and _QUOTED_LINE.fullmatch("".join(first_lines[:1]))
        rows = _undo_formula_escapes(_number_rows(reader, file), file, bool(is_own_file))
        yield from read_table(rows, file)


def _undo_formula_escapes(
    rows: Iterator[tuple[int, list[str]]], file: DataFile, is_own_file: bool
) -> Iterator[tuple[int, list[str]]]:
    """Remove the apostrophes that trunktune put before formulas. Another file's are only counted.

    trunktune's own files have a byte-order mark and a quoted header.
    """
    kept = 0
    for number, cells in rows:
        for index, cell in enumerate(cells):
            if cell.startswith("'") and (original := unescape_formula(cell)) != cell:
                if is_own_file:
                    cells[index] = original
                else:
                    kept += 1
        yield number, cells
    if kept:
        file.notes.append(
            f"{file.name}: {kept:,} cells begin with an apostrophe before =, +, - or @, which is "
            "read as part of their text. Remove it if it was only added for a spreadsheet."
        )


def _number_rows(reader: Any, file: DataFile) -> Iterator[tuple[int, list[str]]]:
    """Number a CSV reader's rows. An error names the line on which the broken row starts."""
    start_line = 1
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
            start_line = reader.line_num + 1
    except csv.Error as error:
        is_too_large = "limit" in str(error)
        problem = too_large_error() if is_too_large else f"a quote is out of place ({error})."
        raise UserError(
            f"{file.name}, line {start_line}: {problem} "
            'A quoted cell must end with ", and a quote inside it must be written as "".'
        ) from None


def _rank_separator(separator: str, lines: list[str], file: DataFile) -> tuple[bool, int]:
    """Rank a separator by whether it reveals a header, and then by the number of columns.

    A wrong separator leaves the header as one cell, so the widest reading gives the best error.
    """
    rows = _first_rows(lines, separator)
    if header := _find_header(rows, file):
        return True, len(header)
    # A title that has no separator at all says nothing about which one it is.
    untitled = _first_rows(list(dropwhile(set(SEPARATORS).isdisjoint, lines)), separator)
    return False, min((len(row) for row in untitled if any(row)), default=0)


def _first_rows(lines: list[str], separator: str) -> list[list[str]]:
    return list(islice(csv.reader(lines, delimiter=separator), HEADER_SEARCH_ROWS))


def _find_header(rows: list[list[str]], file: DataFile) -> list[str]:
    return next((row for row in rows if file.is_header(list(map(unescape_formula, row)))), [])


def _has_space_after_separators(header: list[str]) -> bool:
    """Check the header alone, because in other rows a cell may be meant to start with a space."""
    return len(header) > 1 and all(name.startswith(" ") for name in header[1:])


def _has_literal_quotes(file: DataFile) -> bool:
    """Return whether the quotes in a tab-separated file are part of its text.

    A spreadsheet quotes such cells as in CSV, but most scripts write a quote as it is.
    """
    with file.open_text() as stream, suppress(csv.Error):
        reader = csv.reader(file.read_lines(stream), delimiter="\t", strict=True)
        row_count = sum(1 for _ in reader)
        if row_count == reader.line_num:
            return False
    # A quoted cell that really spans several lines leaves some of them with fewer tabs.
    with file.open_text() as stream:
        tab_counts = {line.count("\t") for line in file.read_lines(stream) if line.strip()}
    return len(tab_counts) == 1
