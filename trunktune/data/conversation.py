"""The one shape that every data format becomes."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from trunktune.config import Identity

Row = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool", "text"]


@dataclass
class Message:
    """`text` is the role of raw text, which has no prompt."""

    role: Role
    content: str
    parent: int | None = None
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    tool_call_id: str = ""
    name: str = ""
    trained: bool = True
    final: bool = False
    """Ends a chat: this is the answer that evaluation asks for."""
    rejected: bool = False
    """The worse answer of a preference pair. Its sibling is the chosen one."""
    row: int = 0
    trusted: list[tuple[int, int]] = field(default_factory=list)
    """The stretches of `content` that the config wrote, in which control tokens count."""
    cells: str | None = None
    """A table's own text in `content`. It identifies the prompt, whatever the wording around it."""

    @property
    def is_empty(self) -> bool:
        text = self.content if self.cells is None else self.cells
        return not (text.strip() or self.tool_calls or self.reasoning.strip())


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning block and the answer after it. A prompt may have opened the block."""
    reasoning, closed, answer = text.partition("</think>")
    if not closed:
        return "", text
    return reasoning.strip().removeprefix("<think>").strip(), answer.lstrip()


@dataclass
class Conversation:
    """A tree of messages, parents first. Only a chained table branches.

    `rows` are the source's records as they were read, and `origin` says where the first stands.
    Where there are several, `row_numbers` has each one's number in that file.
    `unread` and `remarks` are the reader's account: the fields inside messages that it did not
    use, and what else the user should hear. They are not stored.
    """

    messages: list[Message] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    origin: str = ""
    group: str = ""
    row_numbers: list[int] = field(default_factory=list)
    unread: set[str] = field(default_factory=set, compare=False)
    remarks: set[str] = field(default_factory=set, compare=False)

    def append(self, message: Message) -> None:
        said = [(own.role, own.content) for own in self.messages[:2]]
        if message.role == "system" and said == [("system", message.content)]:
            return  # A record may have it both in a column and among its messages.
        message.parent = len(self.messages) - 1 if self.messages else None
        self.messages.append(message)

    def answers(self) -> Iterator[int]:
        for index, message in enumerate(self.messages):
            if message.role in ("assistant", "text") and not message.rejected:
                yield index

    def reject(self, chosen: Message, other: Message) -> None:
        other.parent, other.row, other.rejected = chosen.parent, chosen.row, True
        self.messages.append(other)

    def rejected_beside(self, index: int) -> int | None:
        """The answer that this one was preferred to."""
        return self._rejected_by_parent.get(self.messages[index].parent)

    @cached_property
    def _rejected_by_parent(self) -> dict[int | None, int]:
        return {m.parent: index for index, m in enumerate(self.messages) if m.rejected}

    def history(self, index: int) -> list[int]:
        """The messages before this one, oldest first."""
        path = []
        while (parent := self.messages[index].parent) is not None:
            path.append(index := parent)
        return path[::-1]

    def prompt_hashes(self, identity: Identity = "prompt") -> list[str]:
        """For each message, a hash of the chat before it, without case or spacing."""
        before: list[str] = []
        after: list[str] = []
        for message in self.messages:
            earlier = "" if message.parent is None else after[message.parent]
            is_ignored = message.role == "system" and identity == "prompt"
            own = earlier if is_ignored else text_hash(earlier + _identity(message))
            before.append(own if message.role == "text" else earlier)
            after.append(own)
        return before

    @property
    def system_text(self) -> str:
        return "".join(message.content for message in self.messages if message.role == "system")

    @property
    def first_user_message(self) -> Message | None:
        return next((message for message in self.messages if message.role == "user"), None)

    def first_prompt(self, identity: Identity = "prompt") -> str:
        spoken = (message for message in self.messages if message.role != "system")
        prompt = _identity(self.first_user_message or next(spoken))
        return prompt if identity == "prompt" else self.system_text + prompt

    def to_json(self) -> dict[str, Any]:
        messages = [
            {key: value for key, value in vars(message).items() if value != _DEFAULTS[key]}
            for message in self.messages
        ]
        return {
            "messages": messages,
            "tools": self.tools,
            "rows": self.rows,
            "origin": self.origin,
            "group": self.group,
        } | ({"row_numbers": self.row_numbers} if self.row_numbers else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Conversation":
        others = {key: value for key, value in stored.items() if key != "messages"}
        return cls([Message(**given) for given in stored["messages"]], **others)


_DEFAULTS = vars(Message("user", "")) | {"role": None, "content": None}


def _identity(message: Message) -> str:
    calls = [call["function"] for call in message.tool_calls]
    text = message.content if message.cells is None else message.cells
    return text + json.dumps(calls, sort_keys=True) if calls else text


def text_hash(text: str) -> str:
    return hashlib.blake2b("".join(text.casefold().split()).encode(), digest_size=8).hexdigest()
