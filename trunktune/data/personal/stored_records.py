"""Redact the records that a run stores, and keep the hashes of their prompts as they were."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from trunktune.config import PersonalKind
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Conversation
from trunktune.data.leakage import hashes_before_redaction
from trunktune.data.personal.redactor import NOT_FOUND, Redactor, describe_kinds, placeholders_in
from trunktune.data.record_reading import BadRecordLog, Record
from trunktune.errors import counted


@dataclass
class RedactedBadRecordLog(BadRecordLog):
    """The reason why a record is bad may quote one of its cells."""

    redactor: Redactor = field(default_factory=Redactor)

    def add(self, origin: str, error: BadRecord) -> None:
        super().add(origin, BadRecord(self.redactor.error_text(str(error))))


@dataclass
class RecordRedaction:
    """Redacts whole rows, with the columns that no prompt reads, and counts what it has done."""

    redactor: Redactor
    records: int = 0
    kinds_found: set[PersonalKind] = field(default_factory=set)
    in_answers: Counter[PersonalKind] = field(default_factory=Counter)

    def stored_fields(self, record: Record) -> dict[str, Any]:
        """Return the fields that are added to the stored record, or that replace its own."""
        if not self.redactor:
            return {}
        return {"redacted": self.redactor.kinds} | self._changed_fields(record)

    def _changed_fields(self, record: Record) -> dict[str, Any]:
        original = record.conversation
        rows = self.redactor.value(original.rows)
        kinds = set(self.redactor.kinds)
        if rows == original.rows:
            self.in_answers.update(placeholders_in(record.corrections) & kinds)
            return {}
        redacted = record.reader.read(rows, record.parents)
        self.records += 1
        self.kinds_found |= placeholders_in(rows) & kinds
        self.in_answers.update(
            placeholders_in([answer_texts(redacted), record.corrections]) & kinds
        )
        if redacted.prompt_hashes("with_system") == original.prompt_hashes("with_system"):
            return {"rows": rows}
        return {"rows": rows, "original_hashes": hashes_before_redaction(original)}

    def notes(self) -> Iterator[str]:
        if self.records:
            yield (
                f"data.redact replaced {describe_kinds(self.kinds_found)} in "
                f"{counted(self.records, 'record')}. {NOT_FOUND}"
            )
        for kind, count in sorted(self.in_answers.items()):
            yield (
                f"The answers of {counted(count, 'record')} hold {describe_kinds([kind])}, which "
                "are replaced too. The model will write the placeholder and never a real one, and "
                f"the scores count that as right. If you need the real ones, take {kind} out of "
                "data.redact."
            )


def answer_texts(conversation: Conversation) -> list[Any]:
    """Return all that a model learns to write in answer to a prompt."""
    return [
        [message.cells or message.content, message.reasoning, message.tool_calls]
        for message in conversation.messages
        if message.role == "assistant" and message.trained and not message.rejected
    ]


def with_redacted_messages(record: Record, redactor: Redactor) -> Conversation:
    """Return the conversation as training would read it, but with the user's own rows."""
    original = record.conversation
    if not redactor:
        return original
    read = record.reader.read(redactor.value(original.rows), record.parents)
    return replace(original, messages=read.messages, tools=read.tools, redacted=[*redactor.kinds])
