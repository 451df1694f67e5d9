"""Read the rows of a source as records, and report those that cannot be read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from trunktune.config import Identity, SourceConfig
from trunktune.data.cells import (
    BadRecord,
    BrokenCell,
    LeftOut,
    as_text,
    check_value,
    find_path,
    get_cell,
)
from trunktune.data.chains import Link, link_rows
from trunktune.data.conversation import Conversation, Row, text_hash
from trunktune.data.corrected_answers import CorrectedAnswer
from trunktune.data.formats import FORMATS
from trunktune.data.logs.source import with_logs_read
from trunktune.data.reader import Reader
from trunktune.data.sources import SourcePart, open_source
from trunktune.data.unused_fields import SourceUsage
from trunktune.errors import UserError

FORMAT_SEARCH_ROWS = 20
_PROMPT_FIELDS = {"messages", "instruction", "prompt", "input"}
_ANSWER_FIELDS = {"output", "completion", "chosen"}


@dataclass
class BadRecordLog:
    """Collects bad records. The first one stops the run, unless a fraction of them is allowed."""

    max_fraction: float = 0.0
    suggests_skipping: bool = True
    found: list[str] = field(default_factory=list)

    def add(self, origin: str, error: BadRecord) -> None:
        self.found.append(f"{origin}: {error}")
        if not self.max_fraction:
            message = self.found[0]
            if self.suggests_skipping:
                message += "\nTo skip such records, set data.max_bad_fraction."
            raise UserError(message)

    def check(self, good_rows: int) -> None:
        """Raise an error if more than the allowed fraction of all rows was bad."""
        bad = len(self.found)
        total = bad + good_rows
        if bad > self.max_fraction * total:
            raise UserError(
                f"{bad:,} of {total:,} rows are bad, which is more than data.max_bad_fraction "
                f"({self.max_fraction}) allows. The first are:\n" + "\n".join(self.found[:3])
            )


@dataclass(frozen=True)
class Record:
    """A conversation, with what it takes to read it again from its rows."""

    reader: Reader
    parents: list[int | None]
    conversation: Conversation
    corrections: list[CorrectedAnswer] = field(default_factory=list)


def open_parts(source: SourceConfig, reader: Reader, notes: list[str]) -> list[SourcePart]:
    """Open the source's files or splits, using the reader to find each table's header."""
    if source.format == "table" and reader.patterns.input is None:
        raise UserError("data.format is table, so prompt.input and prompt.output must be set.")
    parts = open_source(source, lambda header: reader.recognise(header) is not None, notes)
    if not parts:
        raise UserError(f"data.source: {source.source} has no splits.")
    return with_logs_read(parts, reader, source.drop or (), notes)


def read_part(
    part: SourcePart,
    reader: Reader,
    bad_records: BadRecordLog,
    usage: SourceUsage,
    group_by: str | None = None,
    identity: Identity = "prompt",
    is_mixed_in: bool = False,
) -> Iterator[Record]:
    """Recognise the part's format from its first rows, and yield its good records."""
    earlier_bad_rows = len(bad_records.found)
    rows = _valid_rows(part, bad_records)
    first_rows = list(islice(rows, FORMAT_SEARCH_ROWS))
    if not first_rows:
        if part.is_log():
            return
        detail = bad_records.found[-1] if bad_records.found else "Add rows, or remove the file."
        raise UserError(f"{part.name} is empty: it has no records. {detail}")
    header = list(dict.fromkeys(column for _, row in first_rows for column in row))
    format_name = _detect_format(part, reader, first_rows, header)
    if reader.format is None and len(first_rows) > 1:  # A single row has nothing to link to.
        _refuse_two_readings(part, reader, format_name, header)
    reader = replace(reader, format=format_name)
    _check_column_mapping(part, reader, header)
    if is_mixed_in and group_by and not find_path(group_by, header):
        group_by = None

    grouped = _group_rows(chain(first_rows, rows), part, reader, bad_records, earlier_bad_rows)
    for numbers, record_rows, parents in grouped:
        try:
            reader.fields.used.clear()
            conversation = reader.read(record_rows, parents)
            group = as_text(get_cell(record_rows[0], group_by)).strip() if group_by else ""
        except BadRecord as error:
            bad_number = numbers[_find_bad_row(error, record_rows, reader)]
            bad_records.add(_origin(part, bad_number), error)
            related = BadRecord(f"it belongs to the same conversation as the bad row {bad_number}.")
            for number in numbers:
                if number != bad_number:
                    bad_records.add(_origin(part, number), related)
            continue
        except LeftOut as reason:
            usage.leave_out(reason)
            continue
        link_columns = [reader.fields.column(name, record_rows[-1]) for name in reader.links or ()]
        usage.add(conversation, {*reader.fields.used, *filter(None, [group_by, *link_columns])})
        conversation.origin = _origin(part, numbers[0])
        conversation.row_numbers = numbers if len(numbers) > 1 else []
        conversation.group = text_hash(group or conversation.first_prompt(identity))
        yield Record(reader, parents, conversation)


def _origin(part: SourcePart, row_number: int) -> str:
    return f"{part.name}, row {row_number}"


def _valid_rows(part: SourcePart, bad_records: BadRecordLog) -> Iterator[tuple[int, Row]]:
    """Yield the rows that could be parsed and are not blank, with their numbers."""
    for number, row in part.rows:
        try:
            if isinstance(row, BadRecord):
                raise row
            check_value(row)
        except BadRecord as error:
            bad_records.add(_origin(part, number), error)
            continue
        # A row that has nothing but its number in the nameless first column is blank too.
        if any(column and _is_filled(value) for column, value in row.items()):
            yield number, row


def _is_filled(cell: object) -> bool:
    return cell not in (None, "") or isinstance(cell, BrokenCell)


def _refuse_two_readings(
    part: SourcePart, reader: Reader, format_name: str, header: list[str]
) -> None:
    if other := FORMATS[format_name].other_reading(reader.fields, header):
        raise UserError(
            f"{part.name} has ids and parents' ids, so it can be read in two ways. Set "
            f"data.format: {other} if each row stands alone, or data.format: {format_name} if a "
            "row continues its parent's chat, whose answers are then in its prompt."
        )


def _detect_format(
    part: SourcePart, reader: Reader, first_rows: list[tuple[int, Row]], header: list[str]
) -> str:
    row_formats = (reader.recognise(list(row)) for _, row in first_rows)
    row_format = next(filter(None, row_formats), None)
    is_chat = row_format is not None and FORMATS[row_format].is_chat
    # In JSON, a chain's root may have no parent_id key, so only the joint header shows the links.
    header_format = reader.recognise(header)
    if header_format and FORMATS[header_format].links and not is_chat:
        return header_format
    if row_format:
        return row_format

    number, row = first_rows[0]
    try:
        problem = reader.explain_unrecognised(row)
    except BadRecord as error:
        problem = str(error)
    raise UserError(f"{_origin(part, number)}: {problem}")


def _check_column_mapping(part: SourcePart, reader: Reader, header: list[str]) -> None:
    """Refuse a `data.columns` entry for a prompt or an answer that the format would not read."""
    data_format = FORMATS[str(reader.format)]
    format_fields = (*data_format.needs, *data_format.optional)
    format_columns = [reader.fields.column(name, header) for name in format_fields]
    read_columns = [*reader.fields.pattern_columns, *filter(None, format_columns)]
    read_paths = [find_path(column, header) for column in read_columns]
    for name, column in reader.columns.items():
        path = find_path(column, header)
        is_unread = path and path not in read_paths
        if is_unread and name in _PROMPT_FIELDS | _ANSWER_FIELDS and not reader.patterns.input:
            raise UserError(
                f"data.columns maps {name} to '{column}', but {part.name} is read in the "
                f"{data_format.name} format, which has no {name} field, so that column would be "
                f"lost. The format's fields are {', '.join(format_fields)}."
            )


def _group_rows(
    rows: Iterator[tuple[int, Row]],
    part: SourcePart,
    reader: Reader,
    bad_records: BadRecordLog,
    earlier_bad_rows: int,
) -> Iterator[tuple[list[int], list[Row], list[int | None]]]:
    """Yield the row numbers, the rows and the rows' parents of each record.

    Only a chained table is held in memory, because its rows may come in any order.
    `earlier_bad_rows` counts the bad rows of the parts that were read before this one.
    """
    link_fields = reader.links
    if link_fields is None:
        for number, row in rows:
            yield [number], [row], [None]
        return
    rows_by_number = dict(rows)
    links = []
    for number, row in rows_by_number.items():
        try:
            links.append(Link.of(number, *(reader.fields.get(row, name) for name in link_fields)))
        except BadRecord as error:
            bad_records.add(_origin(part, number), error)
    for number, tree in link_rows(links, len(bad_records.found) > earlier_bad_rows):
        if isinstance(tree, BadRecord):
            bad_records.add(_origin(part, number), tree)
        else:
            numbers, parents = tree
            yield numbers, [rows_by_number[member] for member in numbers], parents


def _find_bad_row(error: BadRecord, rows: list[Row], reader: Reader) -> int:
    """Return the index of the row that gives this error when read alone, or else of the root."""
    if len(rows) == 1:
        return 0
    for index, row in enumerate(rows):
        try:
            reader.read([row])
        except (BadRecord, LeftOut) as row_error:
            if str(row_error) == str(error):
                return index
    return 0
