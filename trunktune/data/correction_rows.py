"""Read one row of a file of corrections: its question, and the answer that a person gave it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trunktune.config import DataConfig, PatternConfig
from trunktune.data.cells import (
    BadRecord,
    LeftOut,
    as_text,
    find_column,
    find_path,
    get_cell,
    normalise_column,
    try_parse_structure,
)
from trunktune.data.chat_messages import find_messages
from trunktune.data.conversation import Message, Row
from trunktune.data.formats import FORMATS
from trunktune.data.formats.api_log import ApiLog
from trunktune.data.patterns import cells_for, columns_of
from trunktune.data.questions import Question, final_questions
from trunktune.data.reader import Reader
from trunktune.data.stray_files import AUDIT_COLUMNS, has_audit_columns

PROMPT_COLUMN = "prompt"
ANSWER_COLUMN = "answer"
SOURCE_ANSWER_COLUMN = "source_answer"
"""`audit` repeats each row's answer here, which later shows whether a person has changed it."""
TABLE_FORMATS = ("table", "chained")
_ADDED_COLUMNS = (*AUDIT_COLUMNS, SOURCE_ANSWER_COLUMN, ANSWER_COLUMN, "prediction", "confidence")
_CHAT_READER = Reader("completion", {}, PatternConfig(), needs_answers=False)


@dataclass(frozen=True)
class CorrectionRow:
    """`question` has the row as its only one. `typed` is an answer from outside its own columns."""

    reader: Reader
    question: Question
    typed: str | None = None

    @property
    def answer(self) -> Message:
        return self.question.answer if self.typed is None else Message("assistant", self.typed)


@dataclass(frozen=True)
class CorrectionReader:
    """Reads rows that have the columns of the source, or `prompt` and `answer`."""

    data: DataConfig
    patterns: PatternConfig

    def is_header(self, header: Sequence[str]) -> bool:
        names = set(map(normalise_column, header))
        if ANSWER_COLUMN not in names:
            return self._has_own_answer(header) or has_audit_columns(header)
        with_outputs = [*header, *columns_of(self.patterns.output)]
        return (
            PROMPT_COLUMN in names
            or bool(self._reader_for(with_outputs))
            or has_audit_columns(header)
        )

    def read(self, row: Row) -> CorrectionRow | None:
        """Return None for a row that nobody has filled in or changed."""
        is_audit = has_audit_columns(row)
        source_answer = as_text(row.get(SOURCE_ANSWER_COLUMN))
        if is_audit and SOURCE_ANSWER_COLUMN not in row:
            raise BadRecord(
                f"this list from `audit` lacks the column {SOURCE_ANSWER_COLUMN}, which tells the "
                "changed rows from the others. Keep only the corrected rows, and remove the "
                f"columns {', '.join(AUDIT_COLUMNS)}."
            )
        row, typed = self._without_added_columns(row, is_audit)
        if typed is not None and typed.strip():
            return replace(self._read_question(row), typed=typed.strip())
        if not is_audit:
            if typed is not None:
                return None
            if not self._has_own_answer(list(row)):
                raise BadRecord(self._explain_columns())
        try:
            found = self._read_question(row)
        except BadRecord:
            if is_audit and not source_answer:  # `audit` also lists the rows that it cannot read.
                return None
            raise
        is_untouched = is_audit and have_same_content(answer_text(found.answer), source_answer)
        return None if found.answer.is_empty or is_untouched else found

    def own_answer(self, row: Row) -> str:
        """Return the answer that the row's own columns hold, as `read` will find it."""
        with suppress(BadRecord):
            return answer_text(self._read_question(row).answer)
        return ""

    def is_answer_column(self, column: str, row: Row) -> bool:
        """Return whether the row has its answer in this column, and would have none without it."""
        others = [name for name in row if name != column]
        return self._has_own_answer(list(row)) and not self._has_own_answer(others)

    def added_prompt(self, question: Question, with_system: bool) -> Row:
        """Return the `prompt` column for a chat that has none, and nothing for any other record."""
        header = list(question.record)
        reader = self._reader_for(header)
        is_chat = reader is not None and FORMATS[str(reader.format)].is_chat
        if not is_chat or PROMPT_COLUMN in map(normalise_column, header):
            return {}
        return {PROMPT_COLUMN: _prompt_cell(question, with_system)}

    @cached_property
    def _own(self) -> list[Reader]:
        data = self.data
        # A log's entries are read as rows that are recognised without the format's name.
        name = None if data.format == ApiLog.name else data.format
        reader = Reader(name, data.columns, self.patterns, False, data.renamed)
        return [reader, replace(reader, format=None)]

    def _reader_for(self, header: Sequence[str]) -> Reader | None:
        for reader in self._own:
            name = reader.recognise(header)
            if name and name != "text":
                return replace(reader, format=name)
        return None

    def _without_added_columns(self, row: Row, is_audit: bool) -> tuple[Row, str | None]:
        """Undo what `audit` or `select` did to a row, and take out the `answer` that they add."""
        row = dict(row)
        typed = None
        column = find_column(ANSWER_COLUMN, row)
        if column and (f"earlier_{column}" in row or not self._is_own(column, row, is_audit)):
            typed = as_text(get_cell(row, column))
            del row[column]
        for name in _ADDED_COLUMNS:
            if f"earlier_{name}" in row and (is_audit or typed is not None):
                row[name] = row.pop(f"earlier_{name}")
        return row, typed

    def _is_own(self, column: str, row: Row, is_audit: bool) -> bool:
        """Return whether the source's format reads this column."""

        def is_in(names: Sequence[str]) -> bool:
            return any((find_path(name, row) or [""])[0] == column for name in names)

        if is_in(columns_of(self.patterns.input)):
            return True
        if is_audit:
            return self.is_answer_column(column, row)
        if "prediction" in row:
            return False
        outputs = columns_of(self.patterns.output)
        has_all = all(find_path(name, row) for name in self._own[0].fields.pattern_columns)
        return is_in(outputs) and has_all

    def _has_own_answer(self, header: Sequence[str]) -> bool:
        names = (replace(reader, needs_answers=True).recognise(header) for reader in self._own)
        return any(name not in (None, "text") for name in names)

    def _read_question(self, row: Row) -> CorrectionRow:
        missing = [name for name in columns_of(self.patterns.output) if not find_path(name, row)]
        blanks = dict.fromkeys(missing, "")
        has_prompt = find_column(PROMPT_COLUMN, row) is not None
        reader = self._reader_for(list(row | blanks))
        if reader:
            try:
                return _read(reader, row | blanks if reader.format in TABLE_FORMATS else row)
            except LeftOut as reason:
                if not has_prompt:
                    raise BadRecord(f"it is one of the records {reason}. Remove it.") from None
        if not has_prompt:
            raise BadRecord(self._explain_columns())
        return _read(_CHAT_READER, row)

    def as_table_row(self, found: CorrectionRow) -> CorrectionRow:
        """Return a `prompt` in the columns of `prompt.input`, so that it is asked like the rest."""
        pattern = self.patterns.input or ""
        cells = cells_for(found.question.text, pattern)
        if not cells or len(found.question.history) > 1:
            raise BadRecord(
                "the source lacks this prompt, and it does not fit prompt.input, so it cannot be "
                f"added. Give it the columns {', '.join(columns_of(pattern))}."
            )
        blanks = dict.fromkeys(columns_of(self.patterns.output), "")
        row = found.question.record | blanks | cells
        return replace(_read(replace(self._own[0], format="table"), row), typed=found.typed)

    def _explain_columns(self) -> str:
        own = ", ".join(self._own[0].fields.pattern_columns)
        return (
            "it lacks a question or its answer. Corrections need the source's own columns"
            f"{f' ({own})' if own else ''}, or prompt and answer."
        )


def _prompt_cell(question: Question, with_system: bool) -> str:
    """Return a chat's question for the `prompt` column: its text, or else its messages as JSON."""
    messages = [each for each in chat_before(question) if with_system or each["role"] != "system"]
    is_plain = [each["role"] for each in messages] == ["user"] and not _looks_like_chat(question)
    return question.text if is_plain else json.dumps(messages, ensure_ascii=False)


def chat_before(question: Question) -> list[dict[str, Any]]:
    """Return the messages before the answer as OpenAI writes them."""
    chat = question.conversation
    messages = []
    for index in chat.history(question.index):
        message = chat.messages[index]
        entry: dict[str, Any] = {"role": message.role, "content": message.content}
        for name in ("tool_calls", "tool_call_id", "name"):
            if value := getattr(message, name):
                entry[name] = value
        messages.append(entry)
    return messages


def answer_text(answer: Message) -> str:
    """Return an answer without the literal text of `prompt.output`, and with its tool calls."""
    text = answer.content if answer.cells is None else answer.cells
    return text + "".join(as_text(call["function"]) for call in answer.tool_calls)


def have_same_content(first: str, second: str) -> bool:
    """Compare two cells, whatever a spreadsheet did to their spacing, numbers and flags."""

    def content(text: str) -> Any:
        text = " ".join(text.split())
        with suppress(ValueError, RecursionError):
            return json.loads(text.lower() if text.lower() in ("true", "false") else text)
        return try_parse_structure(text)

    return bool(content(first) == content(second))


def _looks_like_chat(question: Question) -> bool:
    try:
        return find_messages(question.text) is not None
    except BadRecord:
        return True


def _read(reader: Reader, row: Row) -> CorrectionRow:
    conversation = reader.read([row])
    question = final_questions(conversation)[-1]
    if question.is_blank(counts_system_text=True):
        raise BadRecord("the prompt is empty. Fill it in, or remove the row.")
    return CorrectionRow(reader, question)
