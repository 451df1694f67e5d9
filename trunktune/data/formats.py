"""Recognise a format by its columns, and read its records as conversations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trunktune.config import Format, Part, PatternConfig
from trunktune.data.cells import BadRecord, as_structure, as_text, cell, find_column, plain_name
from trunktune.data.chat import as_chat, ends_with_answer, is_chat_text, read_messages, read_tools
from trunktune.data.conversation import Conversation, Message, Row
from trunktune.data.patterns import columns_of, fill
from trunktune.data.preferences import read_pair
from trunktune.errors import suggestion

# In the order of recognition: the parts that a format needs.
_NEEDS: dict[Format, tuple[Part, ...]] = {
    "chained": ("id", "parent_id", "instruction", "output"),
    "preference": ("chosen", "rejected"),
    "messages": ("messages",),
    "alpaca": ("instruction", "output"),
    "completion": ("prompt", "completion"),
    "text": ("text",),
}
_ANSWERS = ("output", "completion")
_BESIDE_TEXT = {"", "text", "id", "meta", "metadata", "source", "url", "title", "timestamp", "date"}
_OTHER_NAMES: dict[Part, tuple[str, ...]] = {
    "messages": ("conversations", "conversation"),
    "tools": ("functions",),
    "system": ("system_prompt",),
    "instruction": ("prompt", "question"),
    "input": ("context",),
    "output": ("response", "answer", "chosen", "chosen_response"),
    "chosen": ("chosen_response",),
    "rejected": ("rejected_output", "rejected_response", "rejected_answer"),
}


@dataclass(frozen=True)
class Reader:
    """`columns` maps a format's parts to the file's columns, where their names differ."""

    format: Format | None
    columns: Mapping[Part, str]
    patterns: PatternConfig
    needs_answers: bool = True

    def recognise(self, header: Sequence[str]) -> Format | None:
        """A format whose answers are there comes before one that would do without."""
        try:
            fitting = (
                format
                for reader in (replace(self, needs_answers=True), self)
                for format in reader._candidates(header)
                if not reader._missing(format, header)
            )
            return next(fitting, None)
        except BadRecord:
            return None

    def complaint(self, header: Sequence[str]) -> str:
        """Why these columns fit no format."""
        wanted = self.format or ("table" if self.patterns.input else None)
        if missing := wanted and self._missing(wanted, header):
            remedy = "prompt.input and prompt.output" if wanted == "table" else "data.columns"
            return (
                f"there is no column '{missing[0]}'. {suggestion(missing[0], header)} "
                f"Rename the column, or change {remedy}."
            )
        return (
            f"the columns {list(header)} fit no known format. For a table, name them in the "
            f'config, as in prompt.input: "{{{header[0]}}}" and prompt.output: '
            f'"{{{header[-1]}}}". '
            "For another format, set data.format and data.columns."
        )

    def part(self, row: Row, part: Part, required: bool = False) -> Any:
        column = self._column(part, list(row))
        if column is None and required and (self.needs_answers or part not in _ANSWERS):
            return cell(row, self.columns.get(part, part))
        return None if column is None else row[column]

    def read(self, rows: Sequence[Row], parents: Sequence[int | None] = (None,)) -> Conversation:
        """One record: a single row, or a chained table's root and descendants, parents first."""
        conversation = Conversation(rows=list(rows))
        first = rows[0]
        # A table's columns mean only what the config says: "system" may be an operating system.
        has_system = self.format not in ("table", "text") or "system" in self.columns
        if has_system and (system := as_text(self.part(first, "system"))).strip():
            conversation.append(Message("system", system))
        if self.format == "messages":
            self._read_chat(self.part(first, "messages", required=True), first, conversation)
        elif self.format == "completion":
            self._read_completion(first, conversation)
        elif self.format == "preference":
            self._read_preference(first, conversation)
        elif self.format == "text":
            conversation.append(Message("text", as_text(self.part(first, "text", required=True))))
        else:
            self._read_rounds(rows, parents, conversation)
        last_role = conversation.messages[-1].role
        if not self.needs_answers and last_role not in ("assistant", "text"):
            conversation.append(Message("assistant", ""))
        answers = [conversation.messages[index] for index in conversation.answers()]
        if not answers:
            raise BadRecord("the chat has no assistant message. Add the answer, or remove it.")
        if self.format != "chained":
            next((m for m in reversed(answers) if m.trained), answers[-1]).final = True
        return conversation

    def _read_chat(self, messages: Any, row: Row, conversation: Conversation) -> None:
        read_messages(messages, conversation)
        conversation.tools = read_tools(self.part(row, "tools"))

    def _read_completion(self, row: Row, conversation: Conversation) -> None:
        prompt = as_chat(self.part(row, "prompt", required=True), "user")
        completion = as_chat(self.part(row, "completion", required=True), "assistant")
        self._read_chat(prompt + completion, row, conversation)
        for message in conversation.messages[: -len(completion) or None]:
            message.trained = False

    def _read_preference(self, row: Row, conversation: Conversation) -> None:
        prompt = as_structure(self.part(row, "messages"), "the list of messages")
        if not prompt or ends_with_answer(prompt):  # Some sets repeat the chosen chat there.
            prompt = self.part(row, "instruction")
        if isinstance(prompt, str) and not is_chat_text(prompt):
            prompt = self._question(row)
        chosen, rejected = (self.part(row, part, required=True) for part in _NEEDS["preference"])
        read_pair(prompt, chosen, rejected, conversation)
        conversation.tools = read_tools(self.part(row, "tools"))

    def _read_rounds(
        self, rows: Sequence[Row], parents: Sequence[int | None], conversation: Conversation
    ) -> None:
        if self.format == "alpaca":
            for pair in as_structure(self.part(rows[0], "history"), "the history") or []:
                if not isinstance(pair, list) or len(pair) != 2:
                    raise BadRecord('the history must be a list of ["question", "answer"] pairs.')
                conversation.append(Message("user", as_text(pair[0])))
                conversation.append(Message("assistant", as_text(pair[1])))
        start = len(conversation.messages)
        for number, (row, parent) in enumerate(zip(rows, parents, strict=True)):
            question, answer = self._round(row)
            conversation.append(question)
            conversation.append(answer)
            if parent is not None:
                question.parent = start + 2 * parent + 1
            question.row, answer.row, answer.final = number, number, True
        for row, answer in zip(rows, conversation.messages[start + 1 :: 2], strict=True):
            if (rejected := self.part(row, "rejected")) is not None:
                conversation.reject(answer, self._worded_as_answer(as_text(rejected), row))

    def _worded_as_answer(self, text: str, row: Row) -> Message:
        """A rejected answer has the chosen one's wording, or that alone would tell them apart."""
        columns = columns_of(self.patterns.output)
        if len(columns) == 1 and self._uses_patterns(self.format, list(row)):
            return fill(self.patterns.output or "", {columns[0]: text}, "assistant")
        return Message("assistant", text)

    def _round(self, row: Row) -> tuple[Message, Message]:
        if self._uses_patterns(self.format, list(row)):
            question = fill(self.patterns.input or "", row, "user")
            return question, fill(self.patterns.output or "", row, "assistant")
        answer = as_text(self.part(row, "output", required=True))
        return Message("user", self._question(row)), Message("assistant", answer)

    def _question(self, row: Row) -> str:
        texts = [self.part(row, "instruction", required=True), self.part(row, "input")]
        return "\n\n".join(text for text in map(as_text, texts) if text.strip())

    def _uses_patterns(self, format: Format | None, header: Sequence[str]) -> bool:
        chained = format == "chained" and self.patterns.input and not self._missing("table", header)
        return format == "table" or bool(chained)

    def _candidates(self, header: Sequence[str]) -> list[Format]:
        if self.format:
            return [self.format]
        if self.patterns.input:
            # A table's columns may be missing through a typo: never guess another flat format.
            return ["chained", "table", "messages"]
        # Text beside other columns is more likely a table whose prompt has not been set.
        is_raw = {plain_name(name) for name in header} <= _BESIDE_TEXT or "text" in self.columns
        formats = [format for format in _NEEDS if format != "text" or is_raw]
        if not self.needs_answers and self._column("prompt", header):
            # A lone prompt may be a list of messages, which an instruction cannot be.
            formats = [f for f in formats if f != "alpaca" or self._column("input", header)]
        return formats

    def _missing(self, format: Format, header: Sequence[str]) -> list[str]:
        if format == "table":
            names = columns_of(self.patterns.input) + columns_of(self.patterns.output)
            return [name for name in names or ["prompt.input"] if not find_column(name, header)]
        needs = _NEEDS[format][:2] if self._uses_patterns(format, header) else _NEEDS[format]
        return [
            self.columns.get(part, part)
            for part in needs
            if self._column(part, header) is None and (self.needs_answers or part not in _ANSWERS)
        ]

    def _column(self, part: Part, header: Sequence[str]) -> str | None:
        names = (
            [self.columns[part]] if part in self.columns else [part, *_OTHER_NAMES.get(part, ())]
        )
        return next(filter(None, (find_column(name, header) for name in names)), None)
