"""Apply `data.corrections`: overrule the source's answers, and add the prompts that it lacks."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trunktune.config import DataConfig, Identity, PatternConfig
from trunktune.data.cells import BadRecord, as_text, check_value, find_path, get_cell
from trunktune.data.conversation import Conversation, Message, Row, text_hash
from trunktune.data.corrected_answers import CorrectedAnswer
from trunktune.data.correction_rows import (
    TABLE_FORMATS,
    CorrectionReader,
    CorrectionRow,
    answer_text,
    chat_before,
    have_same_content,
)
from trunktune.data.file_inventory import FileInventory
from trunktune.data.io import read_rows
from trunktune.data.io.data_file import DataFile
from trunktune.data.patterns import columns_of
from trunktune.data.personal.redactor import Redactor, placeholders_in
from trunktune.data.personal.stored_records import with_redacted_messages
from trunktune.data.questions import Question
from trunktune.data.reader import Reader
from trunktune.data.record_reading import Record
from trunktune.data.source_files import correction_files
from trunktune.data.sources import SourcePart
from trunktune.errors import UserError, counted

MAX_SYSTEM_TEXTS_COUNTED = 100
_LABEL_SEPARATOR = re.compile(r"[,;|\n]")
_LABEL = re.compile(r"[^.!?:{}]{1,100}")


@dataclass
class _Correction:
    """`row` is redacted. The `original` is matched, and a new prompt keeps its hashes."""

    origin: str
    row: CorrectionRow
    original: CorrectionRow
    is_in_source: bool = False
    ends_a_longer_chat: bool = False


class Corrections:
    """Holds all corrections in memory, as people wrote them by hand."""

    def __init__(self, data: DataConfig, patterns: PatternConfig) -> None:
        self._data = data
        self._patterns = patterns
        self._reader = CorrectionReader(data, patterns)
        self._redactor = Redactor.of(data.redact)
        self._by_prompt: dict[str, _Correction] = {}
        self._by_redacted_prompt: dict[str, list[_Correction]] = defaultdict(list)
        self._by_origin: dict[str, _Correction] = {}
        self._counts = Counter[str]()
        self._system_texts = Counter[str]()
        self._held_out_groups: set[str] = set()
        self._is_source_a_table = False

    def read(self, inventory: FileInventory, notes: list[str]) -> None:
        """Read every file, so that a mistake in one stops the run before the source is read."""
        for name, url in correction_files(self._data).items():
            file = DataFile(url, name, self._data.encoding, self._reader.is_header, notes)
            parts = [SourcePart(name, "train", read_rows(file), url)]
            self._read_part(inventory.watch("data.corrections", url, parts)[0])

    def apply(self, record: Record) -> Record:
        """Return the record with the corrections of its answers."""
        if not self._by_prompt:
            return record
        conversation = record.conversation
        self._observe(conversation)
        corrected = []
        for index, correction in self._matches(record):
            corrected.append(self._answer_for(index, correction))
            if conversation.needs_correction and conversation.messages[index].final:
                # People correct what they saw go wrong, so these records are no fair sample.
                conversation.needs_correction = None
                conversation.train_only = True
        return replace(record, corrections=corrected)

    def count(self, record: Record, is_held_out: bool) -> None:
        """Note that a record of the source is kept, so that its corrections need no other."""
        if is_held_out and self._by_prompt and self._data.group_by:
            self._held_out_groups.add(record.conversation.group)
        for corrected in record.corrections:
            correction = self._by_origin[corrected["origin"]]
            correction.is_in_source = True
            old = record.conversation.messages[corrected["index"]]
            old_text = self._redactor.text(answer_text(old))
            is_same = have_same_content(old_text, answer_text(correction.row.answer))
            self._counts["confirmed" if is_same else "overruled"] += 1

    def new_records(self) -> Iterator[Record]:
        """Yield a training record for each prompt that the source lacks."""
        for correction in self._by_origin.values():
            if correction.is_in_source:
                continue
            try:
                record = self._new_record(correction)
            except BadRecord as error:
                raise self._error_at(correction.origin, error) from None
            if record.conversation.group in self._held_out_groups:
                self._counts["in_held_out_group"] += 1
            else:
                self._counts["added"] += 1
                yield record

    def notes(self) -> Iterator[str]:
        if not self._data.correction_paths:
            return
        counts = self._counts
        yield (
            f"Corrections: {counted(counts['overruled'], 'answer')} overruled, "
            f"{counts['confirmed']:,} confirmed, and {counted(counts['added'], 'new prompt')} "
            "added to the training split."
        )
        if skipped := counts["not_filled_in"]:
            yield f"Corrections: skipped {counted(skipped, 'row')} that nobody filled in."
        if left_out := counts["in_held_out_group"]:
            yield f"Corrections: left out {counted(left_out, 'new prompt')} of held-out groups."
        unmatched = [each for each in self._by_origin.values() if not each.is_in_source]
        if partial := [each.origin for each in unmatched if each.ends_a_longer_chat]:
            yield (
                f"Corrections: in {counted(len(partial), 'row')} (first: {partial[0]}), the prompt "
                "is only the last message of a longer chat, which it does not correct. To correct "
                "that chat, give all its messages as the prompt, in JSON."
            )

    def _read_part(self, part: SourcePart) -> None:
        for number, row in part.rows:
            origin = f"{part.name}, row {number}"
            try:
                if isinstance(row, BadRecord):
                    raise row
                check_value(row)
                original = self._reader.read(row)
                found = self._reader.read(self._redactor.value(row)) if self._redactor else original
                if found is None or original is None:
                    self._counts["not_filled_in"] += 1
                else:
                    self._add(_Correction(origin, found, original))
            except BadRecord as error:
                raise self._error_at(origin, error) from None

    def _error_at(self, origin: str, error: BadRecord) -> UserError:
        return UserError(f"data.corrections: {origin}: {self._redactor.error_text(str(error))}")

    def _add(self, correction: _Correction) -> None:
        first = self._by_prompt.setdefault(self._key_of(correction.original), correction)
        if first is correction:
            self._by_redacted_prompt[self._key_of(correction.row)].append(correction)
            self._by_origin[correction.origin] = correction
        else:
            _check_agreement(first, correction)

    def _key_of(self, row: CorrectionRow) -> str:
        question = row.question
        spellings = _prompt_hashes(question.conversation, self._data.identity)
        return _round_key(row.reader, question) or spellings[0][question.index]

    def _observe(self, conversation: Conversation) -> None:
        """Learn what a new prompt needs in order to look like the source's."""
        self._is_source_a_table |= conversation.is_from_table
        system = conversation.system_text
        is_counted = system in self._system_texts
        has_room = len(self._system_texts) < MAX_SYSTEM_TEXTS_COUNTED
        self._system_texts[system if is_counted or has_room else ""] += 1

    def _matches(self, record: Record) -> Iterator[tuple[int, _Correction]]:
        """Real values match only themselves. A placeholder, on either side, matches any value."""
        conversation = record.conversation
        readings = [conversation]
        has_placeholders = False
        if self._redactor:
            readings.append(with_redacted_messages(record, self._redactor))
            has_placeholders = bool(placeholders_in(conversation.messages))
        spellings = [
            each for chat in readings for each in _prompt_hashes(chat, self._data.identity)
        ]
        for index in conversation.answers():
            question = Question(conversation, index)
            answer = question.answer
            # The rest of a chat depends on an earlier tool call, so that is never replaced.
            if question.is_raw_text or not (
                answer.final or (answer.trained and not answer.tool_calls)
            ):
                continue
            round_keys = [_round_key(record.reader, Question(chat, index)) for chat in readings]
            keys = dict.fromkeys([*round_keys, *(hashes[index] for hashes in spellings)])
            found = [self._by_prompt[key] for key in keys if key in self._by_prompt]
            if has_placeholders and not found:
                found = [each for key in keys for each in self._by_redacted_prompt.get(key, ())]
            for other in found[1:]:
                _check_agreement(found[0], other)
                other.is_in_source = True
            if found:
                yield index, found[0]
            elif partial := self._by_prompt.get(text_hash(question.bare_text)):
                partial.ends_a_longer_chat = True

    def _answer_for(self, index: int, correction: _Correction) -> CorrectedAnswer:
        answer = correction.row.answer
        corrected = CorrectedAnswer(index=index, origin=correction.origin, text=answer.content)
        if answer.cells is not None and correction.row.reader.format in TABLE_FORMATS:
            row = correction.row.question.record
            columns = columns_of(self._patterns.output)
            corrected["text"] = answer.cells
            corrected["cells"] = {name: as_text(get_cell(row, name)) for name in columns}
        if answer.reasoning:
            corrected["reasoning"] = answer.reasoning
        if answer.tool_calls:
            corrected["tool_calls"] = answer.tool_calls
        return corrected

    def _new_record(self, correction: _Correction) -> Record:
        found = correction.original
        if _round_key(found.reader, found.question):
            raise BadRecord(
                "it continues a chat, but the source has no row with this id and prompt. Add new "
                "rounds to the source."
            )
        row = found.question.record
        if found.reader.format in TABLE_FORMATS and found.question.answer.cells is not None:
            reader = found.reader
        elif self._is_source_a_table:
            found = self._reader.as_table_row(found)
            reader, row = found.reader, found.question.record
        elif found.typed is None:
            reader = found.reader
        else:
            reader, row = Reader("messages", {}, self._patterns), self._as_chat(found.question)
        conversation = reader.read([row])
        conversation.origin = correction.origin
        group_by = self._data.group_by
        own_row = correction.original.question.record
        has_group = group_by and find_path(group_by, own_row)
        group = as_text(get_cell(own_row, group_by)).strip() if group_by and has_group else ""
        conversation.group = text_hash(group or conversation.first_prompt(self._data.identity))
        index = max(index for index, each in enumerate(conversation.messages) if each.final)
        return Record(reader, [None], conversation, [self._answer_for(index, correction)])

    def _as_chat(self, question: Question) -> Row:
        """Return a row with an empty answer, and with the system text of most of the source."""
        messages = chat_before(question)
        if self._system_texts and not question.conversation.system_text:
            ((system, count),) = self._system_texts.most_common(1)
            if system and 2 * count > self._system_texts.total():
                messages.insert(0, {"role": "system", "content": system})
        for message in messages:
            if message["role"] == "assistant":
                message["weight"] = 0  # The person vouches only for the last answer.
        row: Row = {"messages": [*messages, {"role": "assistant", "content": ""}]}
        tools = question.conversation.tools
        return row | {"tools": tools} if tools else row


def _prompt_hashes(conversation: Conversation, identity: Identity) -> list[list[str]]:
    """Return the hashes of the prompts. A table's are by its cells, and also by its whole text."""
    spellings = [conversation.prompt_hashes(identity, _composed)]
    if conversation.is_from_table:
        spellings.append(conversation.prompt_hashes(identity, _as_written))
    return spellings


def _composed(message: Message) -> Message:
    """One program saves an accented letter as one character, and another as two."""
    text = message.content if message.cells is None else message.cells
    return replace(message, cells=unicodedata.normalize("NFC", text))


def _as_written(message: Message) -> Message:
    return _composed(replace(message, cells=None))


def _round_key(reader: Reader, question: Question) -> str:
    """Identify a later round of a chained table, whose row alone lacks the chat before it."""
    if not reader.links:
        return ""
    own_id, parent_id = (as_text(reader.fields.get(question.record, name)) for name in reader.links)
    if not parent_id.strip():
        return ""
    return f"{own_id.strip().removesuffix('.0')} {text_hash(question.bare_text)}"


def _check_agreement(first: _Correction, second: _Correction) -> None:
    one, other = answer_text(first.row.answer), answer_text(second.row.answer)
    if text_hash(one) == text_hash(other) or have_same_content(one, other):
        return
    if _as_labels(one) and _as_labels(one) == _as_labels(other):
        return
    raise UserError(
        f"data.corrections: {first.origin} and {second.origin} give different answers to the "
        f"prompt {first.row.question.bare_text!r:.80}: {one!r:.80} and {other!r:.80}. Change or "
        "remove one of them."
    )


def _as_labels(text: str) -> set[str]:
    """Return the items of a list of labels, whose order means nothing. Other text has none."""
    items = [item.strip(" []\"'") for item in _LABEL_SEPARATOR.split(text)]
    return set(map(text_hash, items)) if all(map(_LABEL.fullmatch, items)) else set()
