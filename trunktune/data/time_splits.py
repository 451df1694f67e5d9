"""Split the main source by `data.time_column`: the newest records test, those before them validate.

The boundaries are known only once every record has been read. Until then the records wait in a
temporary file, and memory holds a few numbers for each.
"""

import json
import math
from array import array
from collections.abc import Collection, Iterator
from dataclasses import fields
from datetime import UTC, datetime
from typing import IO, Any

import numpy as np

from trunktune.config import SPLITS, DataConfig, Split
from trunktune.data.cells import MissingColumn, as_text, get_cell, normalise_column
from trunktune.data.conversation import Conversation, Message
from trunktune.data.dates import DateOrder, Readings, day_of, read_time
from trunktune.data.leakage import hashes_without_punctuation
from trunktune.data.reader import Reader
from trunktune.data.record_reading import Record
from trunktune.data.splits import stable_fraction
from trunktune.errors import UserError
from trunktune.runtime.local_files import json_line

LOG_TIME_COLUMN = "timestamp"
"""This name stands for a request's time in every kind of log, whatever the log calls it."""
MAX_TEST_SHARE_WITH_TIES = 0.5
MAX_VALIDATION_GROWTH_BY_TIES = 2
_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))
_LEFT_OUT = -1


class TimeSplitter:
    """Takes all records with `add`, and then gives them back with their times and splits."""

    def __init__(self, data: DataConfig, waiting: IO[bytes], test_only: bool) -> None:
        self.notes: list[str] = []
        self._data = data
        self._waiting = waiting
        self._test_only = test_only
        self._readers: list[Reader] = []
        self._order = DateOrder()
        self._missing_column: MissingColumn | None = None
        # These have one entry for each record. A missing time is NaN.
        self._day_first = array("d")
        self._month_first = array("d")
        self._given_splits = array("b")
        self._train_only = array("b")
        self._groups = array("Q")
        # These have one entry for each answer.
        self._prompts = array("Q")
        self._owners = array("q")
        self._is_final = array("b")
        self._unseen_prompts: set[int] = set()

    def add(self, record: Record, split: Split) -> None:
        """`split` is that of the record's file. An unreadable time raises `BadRecord`."""
        conversation = record.conversation
        readings = self._read_time(conversation)
        self._day_first.append(math.nan if readings.day_first is None else readings.day_first)
        self._month_first.append(math.nan if readings.month_first is None else readings.month_first)
        self._given_splits.append(SPLITS.index(split))
        self._train_only.append(conversation.train_only)
        for prompt, is_final in self._prompts_of(conversation):
            self._prompts.append(prompt)
            self._owners.append(len(self._groups))
            self._is_final.append(is_final)
        self._groups.append(int(conversation.group, 16))
        if not self._readers or self._readers[-1] is not record.reader:
            self._readers.append(record.reader)
        self._waiting.write(json_line([len(self._readers) - 1, _to_json(record)]))

    def assigned(self, given_splits: Collection[Split]) -> Iterator[tuple[Record, Split | None]]:
        """Yield the records in the order of the source. One that is left out has no split."""
        times = np.array(self._day_first if self._order.is_day_first() else self._month_first)
        splits = np.array(self._given_splits)
        if len(times) and not self._test_only:
            if np.isnan(times).all():
                problem = self._missing_column or "the column is empty. Name one that has dates."
                raise UserError(f"data.time_column: {problem}")
            self._assign(splits, times, given_splits)
        self._waiting.seek(0)
        for line, seconds, split in zip(self._waiting, times, splits, strict=True):
            reader_index, stored = json.loads(line)
            record = _from_json(stored, self._readers[reader_index])
            time = None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)
            record.conversation.time = time
            yield record, None if split == _LEFT_OUT else SPLITS[split]

    def holds_out(self, conversation: Conversation) -> bool:
        """Return whether training on this record would spoil a validation or test question."""
        return any(prompt in self._unseen_prompts for prompt, _ in self._prompts_of(conversation))

    def _read_time(self, conversation: Conversation) -> Readings:
        """A chained table's conversation has the time of its first row."""
        column = str(self._data.time_column)
        if conversation.time and normalise_column(column) == LOG_TIME_COLUMN:
            return Readings(conversation.time.timestamp(), conversation.time.timestamp())
        try:
            text = as_text(get_cell(conversation.rows[0], column)).strip()
        except MissingColumn as error:
            self._missing_column = self._missing_column or error
            text = ""
        if not text:
            return Readings(None, None)
        readings = read_time(text)
        self._order.add(readings, text, conversation.origin)
        return readings

    def _prompts_of(self, conversation: Conversation) -> Iterator[tuple[int, bool]]:
        """Yield the hash of each prompt that is trained or asked, and whether it ends the chat."""
        hashes = hashes_without_punctuation(conversation, self._data.identity)
        for index in conversation.answers():
            answer = conversation.messages[index]
            if answer.final or answer.trained:
                yield int(hashes[index], 16), answer.final

    def _assign(self, splits: np.ndarray, times: np.ndarray, given: Collection[Split]) -> None:
        data = self._data
        groups = np.array(self._groups)
        is_free = splits == _TRAIN
        has_time = ~np.isnan(times)
        is_eligible = is_free & has_time & ~np.array(self._train_only, bool)
        starts = _first_times_of_groups(times, groups, is_free) if data.group_by else times

        eligible = int(is_eligible.sum())
        for split, fraction in (
            (_TEST, data.test_fraction),
            (_VALIDATION, data.validation_fraction),
        ):
            if SPLITS[split] in given or not fraction or not eligible:
                continue
            if split == _TEST and len(np.unique(starts[is_eligible])) == 1:
                subject = "groups begin at" if data.group_by else "records have"
                raise UserError(
                    f"data.time_column: all {subject} the same time, so none is newer than "
                    "another. Remove the key."
                )
            wanted = max(round(fraction * eligible), 1)
            if split == _TEST:
                limit = max(MAX_TEST_SHARE_WITH_TIES * eligible, wanted)
            else:
                limit = MAX_VALIDATION_GROWTH_BY_TIES * wanted
            candidates = np.flatnonzero(is_eligible & (splits == _TRAIN))
            newest = _newest(starts[candidates], groups[candidates], wanted, limit, data.split_seed)
            splits[candidates[newest]] = split

        is_cut = is_free & (splits != _TRAIN)
        self._describe_periods(splits, starts, is_free & is_eligible)
        if untimed := int((is_free & ~has_time).sum()):
            self.notes.append(
                f"Records that have no time, and so may only be trained on: {untimed:,}."
            )
        if "test" in given:
            self.notes.append("The source has its own test split, which data.time_column keeps.")
        is_late = is_free & ~is_eligible & ~(times < starts[is_cut].min(initial=np.inf))
        if data.group_by:
            splits[is_free & ~is_eligible & np.isin(groups, groups[is_cut])] = _LEFT_OUT
        self._settle_recurring_prompts(splits, is_cut, is_late)

    def _settle_recurring_prompts(
        self, splits: np.ndarray, is_cut: np.ndarray, is_late: np.ndarray
    ) -> None:
        """A prompt from before the boundary is always trained on, and a later one never is.

        `is_late` marks the records that may only train, and are not known to be older than that.
        """
        prompts = np.array(self._prompts)
        owners = np.array(self._owners)
        is_final = np.array(self._is_final, bool)

        def having(wanted: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
            found = np.zeros(len(splits), bool)
            found[owners[np.isin(prompts, wanted) & counted]] = True
            return found

        def trained() -> np.ndarray:
            return prompts[((splits == _TRAIN) & ~is_late)[owners]]

        if not self._data.group_by:  # A group must stay whole.
            elsewhere = np.concatenate([trained(), prompts[(splits == _TEST)[owners] & is_final]])
            moved = is_cut & (splits == _VALIDATION) & having(elsewhere, is_final)
            splits[moved] = _TRAIN
            if moved.any():
                self.notes.append(
                    "Records of the validation period that are trained on instead, because another "
                    f"split has their question: {moved.sum():,}."
                )
        if seen := int(((splits == _TEST) & having(trained(), is_final)).sum()):
            self.notes.append(
                f"Test records that repeat an older question: {seen:,}. Training keeps that "
                "question, so they do not count in the verdict."
            )
        unseen = np.setdiff1d(prompts[(splits > _TRAIN)[owners] & is_final], trained())
        splits[is_late & having(unseen)] = _LEFT_OUT
        self._unseen_prompts = set(unseen.tolist())

    def _describe_periods(self, splits: np.ndarray, times: np.ndarray, among: np.ndarray) -> None:
        periods = []
        for split, name in enumerate(SPLITS):
            if len(inside := times[among & (splits == split)]):
                first, last = day_of(inside.min()), day_of(inside.max())
                days = f"on {first}" if first == last else f"from {first} to {last}"
                periods.append(f"{name} {days}")
        if len(periods) > 1:
            self.notes.append(f"Split by time: {', '.join(periods)}.")


def _first_times_of_groups(times: np.ndarray, groups: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Date each group by its first record, so that one that was trained on is never held out."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    first_times = np.full(len(distinct), np.nan)
    np.fmin.at(first_times, numbers[among], times[among])
    return first_times[numbers]


def _newest(
    times: np.ndarray, groups: np.ndarray, wanted: int, limit: float, seed: int
) -> np.ndarray:
    """Mark the `wanted` newest records, and those that have the same time as the oldest of them.

    If that would be more than `limit`, a hash of their groups divides those that tie.
    """
    if len(times) <= wanted:
        return np.ones(len(times), bool)
    boundary = np.sort(times)[-wanted]
    chosen = times >= boundary
    if chosen.sum() > limit:
        tied = np.flatnonzero(times == boundary)
        ranks = np.array([stable_fraction(seed, group) for group in groups[tied].tolist()])
        missing = wanted - int((times > boundary).sum())
        chosen[tied] = ranks <= np.sort(ranks)[missing - 1]
    return chosen


def _to_json(record: Record) -> dict[str, Any]:
    conversation = record.conversation
    # The loader has read the sets already, and the time is set anew.
    skipped = ("unread", "remarks", "time")
    names = [field.name for field in fields(conversation) if field.name not in skipped]
    stored = {name: getattr(conversation, name) for name in names}
    stored["messages"] = list(map(vars, conversation.messages))
    return vars(record) | {"reader": None, "conversation": stored}


def _from_json(stored: dict[str, Any], reader: Reader) -> Record:
    conversation = stored["conversation"]
    conversation["messages"] = [Message(**message) for message in conversation["messages"]]
    stored.update(reader=reader, conversation=Conversation(**conversation))
    return Record(**stored)
