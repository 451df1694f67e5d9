"""Find a format's fields among a file's columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from trunktune.config import PatternConfig
from trunktune.data.blocks import plain_text
from trunktune.data.cells import cell, find_column, find_path, plain_name
from trunktune.data.conversation import Conversation, Row
from trunktune.data.patterns import columns_of

_ANSWERS = ("output", "completion")
_QUESTIONS = ("instruction", "prompt")
_OTHER_NAMES: dict[str, tuple[str, ...]] = {
    "messages": ("conversations", "conversation"),
    "tools": ("functions", "toolConfig"),
    "system": ("system_prompt", "systemInstruction", "system_instruction"),
    "instruction": ("prompt", "question"),
    "input": ("context",),
    "output": ("response", "answer", "chosen", "chosen_response"),
    "chosen": ("chosen_response",),
    "rejected": ("rejected_output", "rejected_response", "rejected_answer"),
}


@lru_cache(maxsize=128)
def _column_for(name: str, header: tuple[str, ...]) -> str | None:
    found = (find_column(own, header) for own in (name, *_OTHER_NAMES.get(name, ())))
    return next(filter(None, found), None)


@dataclass(frozen=True)
class Fields:
    """`columns` maps a format's fields to the file's columns, where their names differ.

    `used` gathers the columns that were asked for, so that the rest can be named as unread.
    """

    columns: Mapping[str, str]
    patterns: PatternConfig
    needs_answers: bool = True
    used: set[str] = field(default_factory=set, compare=False)

    def get(self, row: Row, name: str, required: bool = False) -> Any:
        column = self.column(name, row)
        if column is None and required and self._is_needed(name):
            return cell(row, self.columns.get(name, name))
        if column is None:
            return None
        self.used.add(column)
        return cell(row, column)

    def text(self, row: Row, name: str, conversation: Conversation, required: bool = False) -> str:
        is_answer = name in (*_ANSWERS, "text")
        return plain_text(self.get(row, name, required), conversation, is_answer)

    def column(self, name: str, header: Collection[str]) -> str | None:
        if name in self.columns:
            path = find_path(self.columns[name], header)
            return ".".join(path) if path else None
        if self.columns and name in ("system", "input", *_QUESTIONS):
            # Else the prompt would hold a column twice, or its own answer.
            alike = _QUESTIONS if name in _QUESTIONS else ()
            taken = {plain_name(own) for key, own in self.columns.items() if key not in alike}
            header = [own for own in header if plain_name(own) not in taken]
        return _column_for(name, tuple(header))

    def missing(self, names: Sequence[str], header: Collection[str]) -> list[str]:
        return [
            self.columns.get(name, name)
            for name in names
            if self.column(name, header) is None and self._is_needed(name)
        ]

    @cached_property
    def pattern_columns(self) -> tuple[str, ...]:
        return columns_of(self.patterns.input) + columns_of(self.patterns.output)

    def missing_for_patterns(self, header: Collection[str]) -> list[str]:
        return [
            name for name in self.pattern_columns or ["prompt.input"] if not find_path(name, header)
        ]

    def question(self, row: Row, conversation: Conversation, field: str = "instruction") -> str:
        """An instruction, and the input that it is about."""
        texts = [self.text(row, field, conversation, True), self.text(row, "input", conversation)]
        return "\n\n".join(text for text in texts if text.strip())

    def _is_needed(self, name: str) -> bool:
        return self.needs_answers or name not in _ANSWERS
