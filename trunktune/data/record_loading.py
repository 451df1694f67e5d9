"""Load the sources: check every record, assign it to a split, and store it with its rows."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from trunktune.config import SPLITS, DataConfig, PatternConfig, SourceConfig, Split
from trunktune.data.addresses import is_hub_id, without_query
from trunktune.data.cells import BadRecord, LeftOut, normalise_column
from trunktune.data.conversation import Conversation, text_hash
from trunktune.data.corrections import Corrections
from trunktune.data.file_inventory import FileInventory
from trunktune.data.personal.redactor import Redactor
from trunktune.data.personal.stored_records import RecordRedaction, RedactedBadRecordLog
from trunktune.data.reader import Reader
from trunktune.data.record_reading import BadRecordLog, Record, open_parts, read_part
from trunktune.data.records import Records, RecordsManifest, Traits
from trunktune.data.sources import SourcePart
from trunktune.data.splits import SystemInputCheck, TestSizeCheck, choose_split, stable_fraction
from trunktune.data.time_splits import TimeSplitter
from trunktune.data.unused_fields import SourceUsage
from trunktune.errors import UserError
from trunktune.runtime.local_files import json_line, scratch_folder, write_json_lines

MAX_BAD_ROWS_SHOWN = 5
_ANSWER_FIELDS = ("output", "completion", "chosen", "rejected")
_NOT_SAMPLED = "of the {split} split, which takes only the requests that were sampled at random"
_HELD_OUT = "that may only be trained on, because their question or group is held out"


def load_records(
    data: DataConfig, patterns: PatternConfig, test_only: bool = False, needs_answers: bool = True
) -> Records:
    """Read `data.source` and `data.mix` into one file for each split.

    With `test_only`, `data.mix` is ignored, and a source without a test split is all test data.
    Corrections then add no prompts, because they are no fair sample.
    """
    redactor = Redactor.of(data.redact)
    with redactor.errors():
        return _load_records(data, patterns, test_only, needs_answers, redactor)


def _load_records(
    data: DataConfig,
    patterns: PatternConfig,
    test_only: bool,
    needs_answers: bool,
    redactor: Redactor,
) -> Records:
    folder = scratch_folder()
    bad_records = RedactedBadRecordLog(data.max_bad_fraction, redactor=redactor)
    sources = data.sources[:1] if test_only else data.sources
    with ExitStack() as stack:
        files = {
            split: stack.enter_context((folder / f"{split}.jsonl").open("wb")) for split in SPLITS
        }
        corrections = Corrections(data, patterns)
        loader = _Loader(
            data, test_only, files, bad_records, corrections, RecordRedaction(redactor)
        )
        if data.time_column:
            waiting = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            loader.by_time = TimeSplitter(data, waiting, test_only)
        loader.corrections.read(loader.inventory, loader.notes)
        for index, source in enumerate(sources):
            reader = Reader(source.format, source.columns, patterns, needs_answers, data.renamed)
            loader.load_source(source, reader, is_mixed_in=index > 0)
    bad_records.check(loader.good_rows)
    write_json_lines(folder / "bad.jsonl", bad_records.found)
    manifest = RecordsManifest(
        records={split: loader.records[split] for split in SPLITS},
        traits=Traits(multi_turn=loader.is_multi_turn, tools=loader.has_tools),
        needs_answers=needs_answers,
        notes=list(map(redactor.error_text, [*loader.notes, *loader.summary_notes()])),
        redact=list(redactor.kinds),
        identity=data.identity,
        max_bad_fraction=data.max_bad_fraction,
        mixed_in=loader.mixed_in,
        has_times=bool(data.time_column),
        files=loader.inventory.files,
        test_is_held_out=not (loader.main_has_test_split or test_only),
        input_is_in_system_text=loader.system_input.input_is_in_system_text,
    )
    return Records.seal(folder, manifest)


@dataclass
class _Loader:
    """Writes records to the files of their splits, and gathers what the manifest says of them."""

    data: DataConfig
    test_only: bool
    files: Mapping[Split, BinaryIO]
    bad_records: BadRecordLog
    corrections: Corrections
    redaction: RecordRedaction
    by_time: TimeSplitter | None = None
    notes: list[str] = field(default_factory=list)
    records: Counter[str] = field(default_factory=Counter)
    mixed_in: Counter[str] = field(default_factory=Counter)
    test_size: TestSizeCheck = field(default_factory=TestSizeCheck)
    system_input: SystemInputCheck = field(default_factory=SystemInputCheck)
    inventory: FileInventory = field(default_factory=FileInventory)
    good_rows: int = 0
    sampled_out: int = 0
    main_has_test_split: bool = False
    is_multi_turn: bool = False
    has_tools: bool = False

    def load_source(self, source: SourceConfig, reader: Reader, is_mixed_in: bool) -> None:
        """Store one source's records. The main source must be loaded first."""
        data = self.data
        parts = open_parts(source, reader, self.notes)
        key = "data.mix" if is_mixed_in else "data.source"
        parts = self.inventory.watch(key, source.source, parts)
        given_splits = {part.split for part in parts}
        if not is_mixed_in:
            self.main_has_test_split = "test" in given_splits
        elif self.main_has_test_split or self.by_time:
            given_splits.add("test")
            parts = _without_test_parts(parts, self.notes)

        usage = SourceUsage()
        records = self._read(parts, reader, usage, is_mixed_in)
        for record, split in self._assign(records, given_splits, is_mixed_in):
            if split is None:
                usage.leave_out(LeftOut(_HELD_OUT))
            elif record.conversation.train_only and split != "train":
                usage.leave_out(LeftOut(_NOT_SAMPLED.format(split=split)))
            else:
                self.corrections.count(record, is_held_out=split != "train")
                self._keep(record, split, source, is_mixed_in)
        if not is_mixed_in and not self.test_only:
            for record in self.corrections.new_records():
                self._keep(record, "train", source, is_mixed_in)
        if data.time_column and not is_mixed_in:
            _forget_unread(usage, data.time_column)

        self.good_rows += usage.left_out.total()
        name = PurePosixPath(without_query(source.source)).name
        _refuse_unread_mappings(source, reader, usage, name)
        _refuse_unclear_marks(usage, name)
        self.notes += usage.notes(name)
        self.notes += _unused_setting_notes(source, reader, usage, name)

    def summary_notes(self) -> Iterator[str]:
        """Yield the notes on the data as a whole, once every source is loaded."""
        if skipped := self.bad_records.found:
            yield f"Skipped {len(skipped):,} bad rows. The dataset's bad.jsonl lists them all."
            yield from skipped[:MAX_BAD_ROWS_SHOWN]
        yield from self.corrections.notes()
        yield from self.redaction.notes()
        if self.by_time:
            yield from self.by_time.notes
        if self.sampled_out:
            yield f"sample_rate leaves out {self.sampled_out:,} training records."
        for split in ("validation", "test"):
            if count := self.mixed_in[split]:
                yield (
                    f"{count:,} records from data.mix are not trained on, because they fall into "
                    f"the {split} split."
                )
        if self.system_input.input_is_in_system_text and self.data.identity == "prompt":
            if not self.records["train"] and not self.test_only:
                raise UserError(f"The training split is empty. {self.system_input.advice()}")
            is_cut_by_prompt = not (
                self.test_only or self.main_has_test_split or self.data.group_by
            )
            if (
                is_cut_by_prompt
                and self.data.test_fraction
                and self.system_input.has_too_few_prompts
            ):
                raise UserError(self.system_input.advice())
            yield self.system_input.advice()
        if self.test_only:
            return
        if self.data.group_by:
            unit = "groups"
        else:
            unit = "conversations" if self.is_multi_turn else "questions"
        yield from self.test_size.notes(
            self.good_rows, self.data.test_fraction, self.main_has_test_split, unit
        )

    def _read(
        self, parts: list[SourcePart], reader: Reader, usage: SourceUsage, is_mixed_in: bool
    ) -> Iterator[tuple[Record, Split]]:
        """Yield each record that has a usable answer, with the split of its file."""
        data = self.data
        for part in parts:
            for record in read_part(
                part, reader, self.bad_records, usage, data.group_by, data.identity, is_mixed_in
            ):
                corrected = self.corrections.apply(record)
                if reason := corrected.conversation.needs_correction:
                    usage.leave_out(LeftOut(reason))
                else:
                    yield corrected, part.split

    def _assign(
        self, records: Iterable[tuple[Record, Split]], given_splits: set[Split], is_mixed_in: bool
    ) -> Iterator[tuple[Record, Split | None]]:
        """Yield each record with its split, or with None if training on it would spoil a test."""
        if self.test_only and "test" not in given_splits:
            records = ((record, "test") for record, _ in records)
        if self.by_time is None:
            for record, split in records:
                if split == "train":
                    split = choose_split(record.conversation.group, self.data, given_splits)
                yield record, split
        elif is_mixed_in:
            for record, split in records:
                is_held_out = split == "train" and self.by_time.holds_out(record.conversation)
                record.conversation.time = None
                yield record, None if is_held_out else split
        else:
            for record, split in records:
                try:
                    self.by_time.add(record, split)
                except BadRecord as error:
                    self.bad_records.add(record.conversation.origin, error)
            yield from self.by_time.assigned(given_splits)

    def _keep(self, record: Record, split: Split, source: SourceConfig, is_mixed_in: bool) -> None:
        conversation = record.conversation
        self.good_rows += len(conversation.rows)
        if not is_mixed_in:
            self.system_input.add(conversation)
        if split == "train" and not _is_sampled(conversation, source, self.data.split_seed):
            self.sampled_out += 1
        else:
            self._store(record, split, is_mixed_in)

    def _store(self, record: Record, split: Split, is_mixed_in: bool) -> None:
        conversation = record.conversation
        self.records[split] += 1
        self.mixed_in[split] += int(is_mixed_in)
        if split == "test":
            self.test_size.add(conversation)
        self.is_multi_turn |= len(list(conversation.answers())) > 1
        self.has_tools |= bool(conversation.tools) or any(
            message.tool_calls or message.role == "tool" for message in conversation.messages
        )
        stored = _record_to_json(record) | self.redaction.stored_fields(record)
        if record.corrections:
            stored["corrections"] = record.corrections
        if self.by_time and conversation.time:
            stored["time"] = conversation.time.isoformat()
        self.files[split].write(json_line(stored))


def _without_test_parts(parts: list[SourcePart], notes: list[str]) -> list[SourcePart]:
    if names := [part.name for part in parts if part.split == "test"]:
        notes.append(
            f"Not read from data.mix: {', '.join(names)}. The main source has its own test split, "
            "and nothing is added to it."
        )
    return [part for part in parts if part.split != "test"]


def _forget_unread(usage: SourceUsage, column: str) -> None:
    for name in list(usage.unread):
        if normalise_column(name) == normalise_column(column):
            del usage.unread[name]


def _refuse_unread_mappings(
    source: SourceConfig, reader: Reader, usage: SourceUsage, name: str
) -> None:
    used_columns = {normalise_column(column) for column in usage.used}
    for field_name, column in source.columns.items():
        is_optional = field_name in _ANSWER_FIELDS and not reader.needs_answers
        if used_columns and normalise_column(column) not in used_columns and not is_optional:
            raise UserError(
                f"data.columns maps {field_name} to '{column}', but {name} has no such column, or "
                "its format does not read that field. Correct the entry, or remove it."
            )


def _refuse_unclear_marks(usage: SourceUsage, name: str) -> None:
    """Refuse a column that marked records with a 0, but whose other values show it is no mark."""
    if unclear := usage.marks & usage.unread.keys():
        column = min(unclear)
        raise UserError(
            f"{name}: '{column}' would mark some records as bad examples, but it also holds values "
            "other than true and false. Rename the column if it is no such mark. To train on its "
            "values, name it in prompt.input or prompt.output."
        )


def _unused_setting_notes(
    source: SourceConfig, reader: Reader, usage: SourceUsage, name: str
) -> Iterator[str]:
    used_columns = {normalise_column(column) for column in usage.used}
    pattern_columns = map(normalise_column, reader.fields.pattern_columns)
    if reader.patterns.input and used_columns.isdisjoint(pattern_columns):
        yield f"{name} is not a table with the columns of prompt.input, so that key is ignored."
    if (source.subset or source.revision) and not is_hub_id(source.source):
        yield f"{name} is not a Hub data set, so data.subset and data.revision are ignored."


def _is_sampled(conversation: Conversation, source: SourceConfig, seed: int) -> bool:
    if source.sample_rate == 1:
        return True
    hashes = [text_hash(message.cells or message.content) for message in conversation.messages]
    return stable_fraction("sample", seed, *hashes) < source.sample_rate


def _record_to_json(record: Record) -> dict[str, Any]:
    return {
        "origin": record.conversation.origin,
        "group": record.conversation.group,
        "format": record.reader.format,
        "columns": record.reader.columns,
        "rows": record.conversation.rows,
        "parents": record.parents,
        "row_numbers": record.conversation.row_numbers,
    }
