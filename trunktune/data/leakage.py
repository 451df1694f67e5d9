"""Detect test questions that a model has already seen in training."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import get_args

from trunktune.artifacts import Stored
from trunktune.config import Identity, PersonalKind
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Conversation, Message, Row
from trunktune.data.patterns import fill_pattern, parse_cells
from trunktune.data.personal.redactor import Redactor
from trunktune.data.questions import Question

MAX_OUTER_MARKS = 6
"""Any more punctuation around a text is taken to be its content, as in a task about brackets."""
USUAL_ENDINGS = (".", "?", "!", "...", "。", "\N{FULLWIDTH QUESTION MARK}")


def hashes_to_remember(conversation: Conversation, identity: Identity) -> list[set[str]]:
    """Return, for each message, the hashes by which its prompt is recognised.

    One ignores case and spacing, and the other also outer punctuation. A redacted prompt also has
    these two of its text as it was.
    """
    plain = conversation.prompt_hashes(identity)
    stripped = hashes_without_punctuation(conversation, identity)
    originals = (message.original_hashes.get(identity, [])[:2] for message in conversation.messages)
    return [{*pair, *original} for *pair, original in zip(plain, stripped, originals, strict=True)]


def hashes_before_redaction(conversation: Conversation) -> list[dict[Identity, list[str]]]:
    """Return each answer's `original_hashes`, which must serve the rule of any stored version.

    The two to remember come first, and then those that earlier releases may have stored.
    """
    by_identity = {
        identity: [
            conversation.prompt_hashes(identity),
            hashes_without_punctuation(conversation, identity),
            *_hashes_with_usual_endings(conversation, identity),
        ]
        for identity in get_args(Identity)
    }
    return [
        {identity: [hashes[index] for hashes in lists] for identity, lists in by_identity.items()}
        for index in conversation.answers()
    ]


def _hashes_with_usual_endings(
    conversation: Conversation, identity: Identity
) -> Iterator[list[str]]:
    for ending in ("", *USUAL_ENDINGS):
        messages = [_with_ending(message, ending) for message in conversation.messages]
        yield replace(conversation, messages=messages).prompt_hashes(identity)


def hashes_without_punctuation(conversation: Conversation, identity: Identity) -> list[str]:
    """Return prompt hashes that ignore the punctuation around each message, or each cell."""
    return conversation.prompt_hashes(identity, rewrite=_without_punctuation)


def _without_punctuation(message: Message) -> Message:
    return replace(message, cells=" ".join(map(_without_outer_punctuation, _own_texts(message))))


def _own_texts(message: Message) -> list[str]:
    """Return a chat message's text, or each of a table's cells in the order of `message.cells`."""
    if message.cells is None:
        return [message.content]
    # The cells are what lies between the literal parts of the pattern.
    bounds = [0, *chain.from_iterable(message.trusted), len(message.content)]
    spans = zip(bounds[::2], bounds[1::2], strict=True)
    texts = {message.content[start:end].strip() for start, end in spans} - {""}
    longest_first = sorted(texts, key=len, reverse=True)
    cells = []
    rest = message.cells.lstrip()
    while cell := next(filter(rest.startswith, longest_first), None):
        cells.append(cell)
        rest = rest.removeprefix(cell).lstrip()
    return [*cells, rest] if rest or not cells else cells


def _with_ending(message: Message, ending: str) -> Message:
    """Return a user's message with this punctuation after its longest cell, and no other."""
    if message.role != "user":
        return message
    texts = _own_texts(message)
    longest = texts.index(max(texts, key=len))
    texts[longest] = _without_outer_punctuation(texts[longest]) + ending
    return replace(message, cells=" ".join(texts))


def _without_outer_punctuation(text: str) -> str:
    core = text.strip(_punctuation_and_spaces())
    if not core:
        return text
    before, _, after = text.partition(core)
    if len("".join((before + after).split())) > MAX_OUTER_MARKS:
        return text
    is_part_of_number = core[0].isdigit() and before.endswith(("-", "."))
    return before[-1] + core if is_part_of_number else core


@cache
def _punctuation_and_spaces() -> str:
    characters = map(chr, range(0x10000))
    return "".join(c for c in characters if c.isspace() or unicodedata.category(c).startswith("P"))


class PromptHashRule(Stored):
    """How a training run hashed its prompts. For a table, it hashed the cells named in `input`."""

    input: str | None = None
    identity: Identity = "prompt"
    ignores_punctuation: bool = False
    """Earlier releases stored only the hash that ignores case and spacing."""
    redact: tuple[PersonalKind, ...] = ()

    @classmethod
    def current(
        cls, input: str | None, identity: Identity, redact: Sequence[PersonalKind] = ()
    ) -> "PromptHashRule":
        """Return the rule of a run that hashes with `hashes_to_remember`."""
        return cls(input=input, identity=identity, ignores_punctuation=True, redact=tuple(redact))

    def hashes(self, conversation: Conversation) -> Iterator[list[set[str]]]:
        """Yield the prompt hashes for each way in which that run could have met the record."""
        redactor = Redactor.of(self.redact)
        for reading in self._readings(conversation):
            yield hashes_to_remember(reading, self.identity)
            # Prompts that differ only in what that run redacted were the same to its model.
            if (redacted := redactor.prompts_in(reading)) is not reading:
                yield hashes_to_remember(redacted, self.identity)
            if self.ignores_punctuation:
                continue
            # Punctuation cannot be taken out of a stored hash, so the usual marks are tried.
            for hashes in _hashes_with_usual_endings(reading, self.identity):
                yield [{prompt_hash} for prompt_hash in hashes]
            yield [set(each.original_hashes.get(self.identity, ())) for each in reading.messages]

    def cannot_check(self, question: Question) -> bool:
        """Return whether redaction has taken away what that run's hash of the prompt was made of.

        The original's hashes are of today's columns, and that run may have read others.
        """
        chat = question.conversation
        if not question.answer.original_hashes or set(chat.redacted) <= set(self.redact):
            return False
        try:
            messages = [self._in_table(message, chat.rows) for message in chat.messages]
        except BadRecord:
            return False
        as_table = replace(chat, messages=messages)
        return as_table.prompt_hashes()[question.index] != chat.prompt_hashes()[question.index]

    def _readings(self, conversation: Conversation) -> Iterator[Conversation]:
        """Yield the record as it is, as a chat, and as a row of that run's table."""
        yield conversation
        if conversation.is_from_table:
            as_chat = [replace(message, cells=None) for message in conversation.messages]
            yield replace(conversation, messages=as_chat)
        try:
            as_table = [self._in_table(each, conversation.rows) for each in conversation.messages]
        except BadRecord:
            return  # The record lacks that run's columns, so it was not read this way.
        if as_table != conversation.messages:
            yield replace(conversation, messages=as_table)

    def _in_table(self, message: Message, rows: Sequence[Row]) -> Message:
        """Return a user's message with the cells of its row, or with those that its text holds."""
        if not self.input or message.role != "user":
            return message
        is_chat = message.cells is None
        found = parse_cells(message.content, self.input) if is_chat else [rows[message.row]]
        if not found:
            return message
        filled = fill_pattern(self.input, found[0], "user")
        return replace(message, content=filled.content, cells=filled.cells, trusted=filled.trusted)


@dataclass(frozen=True)
class TrainedPrompts:
    """The prompt hashes of a model and its ancestors, and the rules that made them."""

    hashes: Set[str]
    rules: Sequence[PromptHashRule]

    def __or__(self, other: "TrainedPrompts") -> "TrainedPrompts":
        rules = list(dict.fromkeys([*self.rules, *other.rules]))
        return TrainedPrompts(self.hashes | other.hashes, rules)

    def contain(self, questions: Sequence[Question]) -> list[bool]:
        """Return, for each question, whether its prompt is one of these, or may be."""
        hashes_by_conversation: dict[int, list[list[set[str]]]] = {}
        seen = []
        for question in questions:
            conversation = question.conversation
            if id(conversation) not in hashes_by_conversation:
                hashes_by_conversation[id(conversation)] = [
                    hashes for rule in self.rules for hashes in rule.hashes(conversation)
                ]
            variants = hashes_by_conversation[id(conversation)]
            seen.append(
                any(not self.hashes.isdisjoint(hashes[question.index]) for hashes in variants)
                or any(rule.cannot_check(question) for rule in self.rules)
            )
        return seen


def hashes_of_questions(questions: Iterable[Question], rule: PromptHashRule) -> set[str]:
    """Return every hash under which a run with this rule could have trained on the questions."""
    found: set[str] = set()
    for question in questions:
        for hashes in rule.hashes(question.conversation):
            found |= hashes[question.index]
    return found


def read_hashes(file: Path) -> set[str]:
    return set(file.read_text(encoding="ascii").split())


def write_hashes(file: Path, hashes: Set[str]) -> None:
    file.write_text("\n".join(sorted(hashes)), encoding="ascii")
