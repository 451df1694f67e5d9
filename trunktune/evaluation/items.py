"""The test split as questions, each with all of its references."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from trunktune.data.cells import as_text
from trunktune.data.conversation import Conversation, Message, Row
from trunktune.data.splits import stable_fraction


@dataclass(frozen=True)
class Answer:
    """One message of a conversation that a model is to write."""

    conversation: Conversation
    index: int

    @property
    def message(self) -> Message:
        return self.conversation.messages[self.index]

    @property
    def record(self) -> Row:
        return self.conversation.rows[self.message.row]

    @property
    def question(self) -> str:
        parent = self.message.parent
        return "" if parent is None else self.conversation.messages[parent].content

    @property
    def history(self) -> list[dict[str, str]]:
        """The chat before it as plain text, in which a tool's result is a user's message."""
        messages = (self.conversation.messages[i] for i in self.conversation.history(self.index))
        return [
            {
                "role": message.role.replace("tool", "user"),
                "content": message.content
                + "".join(as_text(call["function"]) for call in message.tool_calls),
            }
            for message in messages
        ]


@dataclass
class Item:
    """Rows that share a prompt. Their answers stay in file order, repeats included."""

    id: str
    prompt_hash: str
    references: list[Answer] = field(default_factory=list)

    @property
    def first(self) -> Answer:
        return self.references[0]

    @property
    def answered(self) -> list[Answer]:
        """Data for RLHF may hold prompts alone."""
        return [answer for answer in self.references if not answer.message.is_empty]


def final_answers(conversation: Conversation) -> list[Answer]:
    return [Answer(conversation, i) for i, m in enumerate(conversation.messages) if m.final]


def gather_items(
    conversations: Iterable[Conversation], most: int | None, seed: int, needs_answers: bool = True
) -> list[Item]:
    items: dict[str, Item] = {}
    for conversation in conversations:
        ids, hashes = _exact_prompts(conversation), conversation.prompt_hashes()
        for answer in final_answers(conversation):
            if not (answer.message.is_empty and needs_answers):
                id = ids[answer.index]
                items.setdefault(id, Item(id, hashes[answer.index])).references.append(answer)
    # By the record's own text, so that the sample stays the same when the wording changes.
    ranked = sorted(items.values(), key=lambda item: stable_fraction(seed, item.prompt_hash))
    chosen = {item.id for item in ranked[:most]}
    return [item for item in items.values() if item.id in chosen]


def _exact_prompts(conversation: Conversation) -> list[str]:
    """For each message, a hash of exactly what comes before it; for raw text, of the text."""
    before: list[str] = []
    after: list[str] = []
    for message in conversation.messages:
        earlier = after[message.parent] if message.parent is not None else str(conversation.tools)
        own = json.dumps([earlier, message.role, message.content, message.tool_calls])
        after.append(hashlib.blake2b(own.encode(), digest_size=8).hexdigest())
        before.append(after[-1] if message.role == "text" else earlier)
    return before
