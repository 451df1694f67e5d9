"""The interface through which evaluation asks any contender."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from trunktune.answers.decoding import Reply
from trunktune.data.cells import as_text
from trunktune.data.questions import Item, Question
from trunktune.data.tool_calls import append_hermes_calls


def reference_text(question: Question) -> str:
    """Return the data's answer, with any tool calls written in Hermes form."""
    return append_hermes_calls(question.reference, map(as_text, question.calls))


def comparable_text(reply: Reply, item: Item) -> str:
    """Return the answer with its calls written as in `reference_text`, whatever their notation.

    Calls that are only typed in the text of the data's answers are compared as they are written.
    """
    if not reply.calls or not any(question.calls for question in item.questions):
        return reply.text
    return append_hermes_calls(reply.content, map(as_text, reply.calls))


class Completer(ABC):
    """A completer must write answers, and may also measure how likely the references are.

    A measurement has a row of (sum, weight) for each item. Zeros mean that it cannot be made.
    """

    title: str
    """Its name inside a sentence, such as `the base model`."""
    description: str = ""
    """What it is, if the title is only a name."""
    unsupported_reason: str | None = None
    """Why it could not be asked some questions, and what the user can do about that."""

    @abstractmethod
    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        """Return a reply to each item's first question."""

    def expect(self, questions: int) -> None:  # noqa: B027
        """Learn how many questions will come in all, when they come in several calls."""

    def reference(self, question: Question) -> str:
        """Return the data's answer as this completer would write it."""
        return reference_text(question)

    def losses(self, items: Sequence[Item]) -> np.ndarray:
        """Return each item's summed negative log-probability, and its number of tokens."""
        return np.zeros((len(items), 2))

    def targets(self, items: Sequence[Item]) -> list[str]:
        """Return the text that each item's loss is measured on."""
        return [""] * len(items)

    def losses_without_questions(
        self, items: Sequence[Item], training: Iterable[Question], seed: int
    ) -> np.ndarray:
        """Return the `losses` that it would have if it never read the question."""
        return np.zeros((len(items), 2))

    def preferences(self, items: Sequence[Item]) -> np.ndarray:
        """Return in how many of each item's pairs it prefers the chosen answer, and of how many."""
        return np.zeros((len(items), 2))

    def trained_on(self, questions: Sequence[Question]) -> list[bool]:
        return [False] * len(questions)

    @property
    def vocabulary(self) -> str | None:
        """A hash of its tokens. Two completers' losses are comparable only if this is equal."""
        return None


class CompleterWrapper(Completer):
    """A completer that passes changed questions to another one, or changes that one's answers."""

    def __init__(self, inner: Completer) -> None:
        self.inner = inner
        self.title = inner.title
        self.description = inner.description

    def inner_items(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return the items as the inner completer gets them."""
        return items

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        replies = self.inner.complete(self.inner_items(items), max_new_tokens)
        self.unsupported_reason = self.inner.unsupported_reason
        return replies

    def expect(self, questions: int) -> None:
        self.inner.expect(questions)

    def reference(self, question: Question) -> str:
        return self.inner.reference(question)

    def losses(self, items: Sequence[Item]) -> np.ndarray:
        return self.inner.losses(self.inner_items(items))

    def targets(self, items: Sequence[Item]) -> list[str]:
        return self.inner.targets(self.inner_items(items))

    def preferences(self, items: Sequence[Item]) -> np.ndarray:
        return self.inner.preferences(self.inner_items(items))

    @property
    def vocabulary(self) -> str | None:
        return self.inner.vocabulary
