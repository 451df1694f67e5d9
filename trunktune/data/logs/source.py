"""Find the logs among a source's files, and replace their rows with those of `api_log`.

A batch's halves and a request's retries may be in several files, so all logs are read at once.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from trunktune.config import LogPart
from trunktune.data.cells import BadRecord, InvalidJson, LeftOut, check_value
from trunktune.data.conversation import Row, text_hash
from trunktune.data.formats.api_log import ApiLog
from trunktune.data.io.data_file import NumberedRows
from trunktune.data.logs import batches, langfuse, litellm, served, wrappers
from trunktune.data.logs.batches import Batches, Place
from trunktune.data.logs.bodies import is_envelope
from trunktune.data.logs.entry import Entry, as_object
from trunktune.data.logs.retries import superseded
from trunktune.data.logs.rows import LoggedRow, logged_row
from trunktune.data.reader import Reader
from trunktune.data.sources import SourcePart
from trunktune.errors import UserError

ROWS_SEARCHED = 20
RETRY = "that a retry or another copy of the same request replaces"
FirstRows = Sequence[tuple[int, Row | BadRecord]]


def with_logs_read(
    parts: list[SourcePart], reader: Reader, drop: Collection[LogPart], notes: list[str]
) -> list[SourcePart]:
    """Return the parts with each log's rows replaced. Nothing is read until rows are asked for."""
    if reader.format not in (None, ApiLog.name):
        return parts
    source = _Source(parts, reader, drop, notes)
    return [
        replace(part, rows=source.rows(index), is_log=partial(source.is_log, index))
        for index, part in enumerate(parts)
    ]


def is_log(first_rows: FirstRows, reader: Reader) -> bool:
    """Data that another format reads well is no log, even with raw responses in a column."""
    for _, row in first_rows:
        if isinstance(row, BadRecord):
            continue
        if reader.format is None and _has_own_answer(row, reader):
            return False
        kinds = (batches.is_half, litellm.is_entry, langfuse.is_entry, wrappers.is_entry)
        if any(is_kind(row) for is_kind in kinds):
            return True
    return False


def _has_own_answer(row: Row, reader: Reader) -> bool:
    name = reader.recognise(list(row))
    if name in (None, "messages"):
        return False
    if reader.patterns.input:
        return True
    return not any(is_envelope(row.get(column)) for column in ("response", "completion", "output"))


class _Source:
    def __init__(
        self, parts: list[SourcePart], reader: Reader, drop: Collection[LogPart], notes: list[str]
    ) -> None:
        self._parts = parts
        self._reader = reader
        self._drop = drop
        self._notes = notes
        self._first_rows: dict[int, FirstRows] = {}
        self._log_rows: dict[int, list[tuple[int, Row | BadRecord]]] | None = None

    def rows(self, index: int) -> NumberedRows:
        if self._log_rows is None and (self._has_entries(index) or self._is_blank(index)):
            self._log_rows = self._read_logs()
        if self._log_rows and index in self._log_rows:
            yield from self._log_rows[index]
        else:
            yield from self._own_rows(index)

    def is_log(self, index: int) -> bool:
        return index in (self._log_rows or {})

    def _peek(self, index: int) -> FirstRows:
        if index not in self._first_rows:
            self._first_rows[index] = list(islice(self._parts[index].rows, ROWS_SEARCHED))
        return self._first_rows[index]

    def _own_rows(self, index: int) -> NumberedRows:
        return chain(self._peek(index), self._parts[index].rows)

    def _has_entries(self, index: int) -> bool:
        return is_log(self._peek(index), self._reader)

    def _is_blank(self, index: int) -> bool:
        """Return whether the file has at most half a line, as a log has that was just begun."""
        first_rows = self._peek(index)
        return len(first_rows) < 2 and all(isinstance(row, InvalidJson) for _, row in first_rows)

    def _read_logs(self) -> dict[int, list[tuple[int, Row | BadRecord]]]:
        collector = _Collector(self._drop)
        logs = []
        for index, part in enumerate(self._parts):
            if self._has_entries(index):
                logs.append(index)
                collector.add_file(index, part, self._own_rows(index))
        if not logs:
            return {}
        blank = [index for index in range(len(self._parts)) if self._is_blank(index)]
        rows: dict[int, list[tuple[int, Row | BadRecord]]] = {index: [] for index in logs + blank}
        for place, row in sorted(collector.finish(), key=lambda pair: pair[0].number):
            rows[place.part].append((place.number, row))
        self._notes += collector.notes()
        return rows


class _Collector:
    """Gathers the entries of all logs. An entry that is of no use becomes a row that says why."""

    def __init__(self, drop: Collection[LogPart]) -> None:
        self._drop = drop
        self._batches = Batches()
        self._logged: list[tuple[Place, LoggedRow]] = []
        self._traces: list[tuple[Place, Row]] = []
        self._has_observations = False
        self._left_out: list[tuple[Place, str]] = []
        self._bad: list[tuple[Place, BadRecord]] = []
        self._unreadable_reason = ""
        self._half_written: list[str] = []

    def add_file(self, index: int, part: SourcePart, rows: NumberedRows) -> None:
        row: Row | BadRecord | None = None
        for number, row in rows:
            place = Place(index, number, part.member or part.name)
            try:
                self._add_row(place, row)
            except BadRecord as error:
                self._bad.append((place, error))
        if isinstance(row, InvalidJson):
            self._half_written.append(str(self._bad.pop()[0]))

    def finish(self) -> Iterator[tuple[Place, Row | BadRecord]]:
        for place, entry in self._batches.entries():
            if entry is None:
                yield place, {}  # A blank row is skipped, but counts among its file's rows.
            else:
                self._add_entry(place, entry)
        for place, row in self._traces:
            # A trace repeats the input and the output of its generation.
            repeated = LeftOut("of Langfuse's traces, as its observations are read instead")
            self._add_entry(place, repeated if self._has_observations else _entry_in(row))
        if not self._logged and not self._bad:
            counts = Counter(reason for _, reason in self._left_out)
            listing = "; ".join(f"{count:,} {reason}" for reason, count in counts.items())
            raise UserError(f"The log has no request that can be read. Its records are: {listing}.")

        retries = set(superseded([logged.attempt for _, logged in self._logged]))
        for index, (place, logged) in enumerate(self._logged):
            if index in retries:
                yield place, ApiLog.row_left_out(logged.row.get("left_out", RETRY))
            else:
                yield place, logged.row
        yield from ((place, ApiLog.row_left_out(reason)) for place, reason in self._left_out)
        yield from self._bad

    def notes(self) -> Iterator[str]:
        for place in self._half_written:
            yield f"{place}: this last line is not read, as it is broken or only half written."
        counts = Counter(logged.dropped_system for _, logged in self._logged)
        versions = {text_hash(system) for system in counts if system}
        if len(versions) > 1:
            yield (
                f"data.drop removed {len(versions):,} different system prompts. If they set "
                "different tasks, the model cannot tell them apart. Give each task its own log."
            )

    def _add_row(self, place: Place, row: Row | BadRecord) -> None:
        if isinstance(row, BadRecord):
            raise row
        check_value(row)
        if not any(row.values()):
            return
        if batches.is_half(row):
            self._batches.add(place, row)
        elif langfuse.is_trace(row) and not langfuse.is_observation(row):
            self._traces.append((place, row))
        else:
            self._has_observations |= langfuse.is_observation(row)
            self._add_entry(place, _entry_in(row))

    def _add_entry(self, place: Place, entry: Entry | LeftOut) -> None:
        try:
            if isinstance(entry, LeftOut):
                raise entry
            self._logged.append((place, logged_row(entry, self._drop)))
        except LeftOut as reason:
            self._left_out.append((place, str(reason)))
        except BadRecord as error:
            # Nobody can fix what a caller once sent, so a picture does not stop a run.
            first = f"that cannot be read as a chat of text (first: {place}: {error})"
            self._unreadable_reason = self._unreadable_reason or first
            self._left_out.append((place, self._unreadable_reason))


def _entry_in(row: Row) -> Entry | LeftOut:
    try:
        if litellm.is_entry(row):
            entry = litellm.read_entry(row)
        elif langfuse.is_entry(row):
            entry = langfuse.read_entry(row)
        else:
            entry = wrappers.read_entry(row)
    except LeftOut as reason:
        return reason
    return served.with_routing(entry, as_object(row.get("trunktune")))
