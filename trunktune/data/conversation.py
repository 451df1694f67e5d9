"""Every data format is read into a `Conversation`, which is a tree of messages."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from trunktune.config import Identity, PersonalKind

Row = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool", "text"]

# Data and endpoints have no chat template to say how they mark reasoning, so custom decides.
TYPED_REASONING_START = "<think>"
TYPED_REASONING_END = "</think>"

_HASHED_AT_ONCE = 2**16


@dataclass
class Message:
    """One message of a conversation. Raw text, which has no prompt, has the role `text`."""

    role: Role
    content: str
    parent: int | None = None
    """The index of the previous message in `Conversation.messages`."""
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    tool_call_id: str = ""
    name: str = ""
    trained: bool = True
    final: bool = False
    """A final answer ends a chat, and is one that evaluation always asks for."""
    rejected: bool = False
    """A rejected answer is the worse one of a preference pair. Its sibling is the chosen one."""
    row: int = 0
    """The index in `Conversation.rows` of the row that the message came from."""
    trusted: list[tuple[int, int]] = field(default_factory=list)
    """The config wrote these spans of `content`, so control tokens in them are honoured."""
    cells: str | None = None
    """A table's own text in `content`, which identifies the prompt in any prompt format."""
    corrected_by: str = ""
    """The file and row of the correction that gave this answer."""
    original_hashes: dict[Identity, list[str]] = field(default_factory=dict)
    """If redaction changed an answer's prompt, these are the hashes of that prompt as it was."""

    @property
    def is_empty(self) -> bool:
        text = self.content if self.cells is None else self.cells
        return not (text.strip() or self.tool_calls or self.reasoning.strip())


# `to_json` omits a field that has its default. The role and the content are always written.
_MESSAGE_DEFAULTS = vars(Message("user", "")) | {"role": None, "content": None}


@dataclass
class Conversation:
    """A tree of messages, with parents first. Only chained tables and preference pairs branch.

    `rows` are the source's rows as they were read, and `origin` says where the first one is. If
    there are several, `row_numbers` has each one's number in that file.

    The reader fills `unread` with the fields inside messages that it did not use, and `remarks`
    with whatever else the user should be told. Neither is stored.
    """

    messages: list[Message] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    origin: str = ""
    group: str = ""
    row_numbers: list[int] = field(default_factory=list)
    redacted: list[PersonalKind] = field(default_factory=list)
    """The kinds of personal data that have been replaced with placeholders."""
    unread: set[str] = field(default_factory=set, compare=False)
    remarks: set[str] = field(default_factory=set, compare=False)

    # A log's reader sets these for the loader. Only `time` is stored, with `data.time_column`.
    time: datetime | None = field(default=None, compare=False)
    """When the request was made, in UTC."""
    train_only: bool = field(default=False, compare=False)
    """The record is no fair sample of the traffic, so it may neither validate nor test."""
    needs_correction: str | None = field(default=None, compare=False)
    """Why the last answer, which is then empty, is of no use. It completes "left out 3 records"."""

    def append(self, message: Message) -> None:
        """Add a message as the child of the last one."""
        if message.role == "system" and len(self.messages) == 1:
            first = self.messages[0]
            if first.role == "system" and first.content == message.content:
                return  # A record may have its system text both in a column and as a message.
        message.parent = len(self.messages) - 1 if self.messages else None
        self.messages.append(message)

    def answers(self) -> Iterator[int]:
        """Yield the index of each answer or raw text, except for rejected answers."""
        for index, message in enumerate(self.messages):
            if message.role in ("assistant", "text") and not message.rejected:
                yield index

    def reject(self, chosen: Message, rejected: Message) -> None:
        """Add `rejected` as the worse sibling of `chosen`."""
        rejected.parent = chosen.parent
        rejected.row = chosen.row
        rejected.rejected = True
        self.messages.append(rejected)

    def rejected_sibling(self, index: int) -> int | None:
        """Return the index of the answer that this one was preferred to, if there is one."""
        return self._rejected_by_parent.get(self.messages[index].parent)

    @cached_property
    def _rejected_by_parent(self) -> dict[int | None, int]:
        return {
            message.parent: index for index, message in enumerate(self.messages) if message.rejected
        }

    def history(self, index: int) -> list[int]:
        """Return the indices of the messages that lead to this one, oldest first."""
        ancestors = []
        parent = self.messages[index].parent
        while parent is not None:
            ancestors.append(parent)
            parent = self.messages[parent].parent
        return ancestors[::-1]

    def prompt_hashes(
        self, identity: Identity = "prompt", rewrite: Callable[[Message], Message] | None = None
    ) -> list[str]:
        """Return, for each message, a hash of the chat before it that ignores case and spacing.

        Raw text has no prompt, so its hash covers the text itself. With `rewrite`, each message is
        hashed as that function returns it.
        """
        parents = {message.parent for message in self.messages}
        prompt_hashes: list[str] = []
        hashes_after: list[str] = []
        for index, message in enumerate(self.messages):
            before = after = "" if message.parent is None else hashes_after[message.parent]
            is_ignored = message.role == "system" and identity == "prompt"
            if message.role == "text" or (index in parents and not is_ignored):
                text = _identifying_text(rewrite(message) if rewrite else message)
                after = text_hash(before + text)
            prompt_hashes.append(after if message.role == "text" else before)
            hashes_after.append(after)
        return prompt_hashes

    @property
    def system_text(self) -> str:
        return "".join(message.content for message in self.messages if message.role == "system")

    @property
    def is_from_table(self) -> bool:
        """Whether a message was made by filling a pattern with a table's cells."""
        return any(message.cells is not None for message in self.messages)

    @property
    def has_tool_calls(self) -> bool:
        return any(message.tool_calls for message in self.messages)

    @property
    def first_user_message(self) -> Message | None:
        return next((message for message in self.messages if message.role == "user"), None)

    def first_prompt(self, identity: Identity = "prompt") -> str:
        """Return the text that identifies this conversation when it is assigned to a split."""
        first = self.first_user_message
        if first is None:
            first = next(message for message in self.messages if message.role != "system")
        prompt = _identifying_text(first)
        return prompt if identity == "prompt" else self.system_text + prompt

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "messages": [_without_defaults(message) for message in self.messages],
            "tools": self.tools,
            "rows": self.rows,
            "origin": self.origin,
            "group": self.group,
        }
        if self.row_numbers:
            stored["row_numbers"] = self.row_numbers
        if self.redacted:
            stored["redacted"] = self.redacted
        if self.time:
            stored["time"] = self.time.isoformat()
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Conversation":
        messages = [Message(**message) for message in stored["messages"]]
        other_fields = {key: value for key, value in stored.items() if key != "messages"}
        if "time" in stored:
            other_fields["time"] = datetime.fromisoformat(stored["time"])
        return cls(messages, **other_fields)


def split_reasoning(text: str) -> tuple[str, str]:
    """Split text into its typed reasoning and its answer. The opening tag may be missing."""
    reasoning, closing_tag, answer = text.partition(TYPED_REASONING_END)
    if not closing_tag:
        return "", text
    return reasoning.strip().removeprefix(TYPED_REASONING_START).strip(), answer.lstrip()


def text_hash(text: str) -> str:
    """Hash a text without its case and spacing. Stored splits depend on this never changing."""
    total = hashlib.blake2b(digest_size=8)
    # A list of all the words of a huge cell would take many times its size.
    for start in range(0, len(text), _HASHED_AT_ONCE):
        total.update("".join(text[start : start + _HASHED_AT_ONCE].casefold().split()).encode())
    return total.hexdigest()


def _without_defaults(message: Message) -> dict[str, Any]:
    return {key: value for key, value in vars(message).items() if value != _MESSAGE_DEFAULTS[key]}


def _identifying_text(message: Message) -> str:
    calls = [call["function"] for call in message.tool_calls]
    text = message.content if message.cells is None else message.cells
    return text + json.dumps(calls, sort_keys=True) if calls else text
