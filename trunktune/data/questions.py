"""The places in a conversation where a model is asked to answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from statistics import median

from trunktune.data.cells import as_text
from trunktune.data.conversation import Conversation, Message, Row, split_reasoning
from trunktune.data.scripts import spaced


@dataclass(frozen=True)
class Question:
    """All that precedes the message at `index`, which is the data's own answer."""

    conversation: Conversation
    index: int

    @property
    def answer(self) -> Message:
        return self.conversation.messages[self.index]

    @property
    def record(self) -> Row:
        return self.conversation.rows[self.answer.row]

    @property
    def origin(self) -> str:
        """Where `record` stands in its file."""
        first, numbers = self.conversation.origin, self.conversation.row_numbers
        if not numbers:
            return first
        return first.removesuffix(str(numbers[0])) + str(numbers[self.answer.row])

    @property
    def text(self) -> str:
        """Of the last message before the answer."""
        parent = self.answer.parent
        return "" if parent is None else self.conversation.messages[parent].content

    @property
    def bare_text(self) -> str:
        """`text` without the config's wording."""
        parent = self.answer.parent
        return (parent is not None and self.conversation.messages[parent].cells) or self.text

    @property
    def is_raw_text(self) -> bool:
        return self.answer.role == "text"

    def is_blank(self, counts_system_text: bool) -> bool:
        """Whether the user has said nothing so far."""
        messages, parent = self.conversation.messages, self.answer.parent
        if parent is None or messages[parent].role != "user" or not messages[parent].is_empty:
            return False
        before = (messages[index] for index in self.conversation.history(self.index))
        return all(
            own.is_empty or (own.role == "system" and not counts_system_text) for own in before
        )

    @property
    def reference(self) -> str:
        return split_reasoning(self.answer.content)[1].strip()

    @property
    def fault_as_pair(self) -> str | None:
        """Why its answer and a rejected one make no preference pair."""
        if (rejected := self.conversation.rejected_beside(self.index)) is None:
            return "no_rejected_answer"
        better, worse = self.answer, self.conversation.messages[rejected]
        if better.is_empty or worse.is_empty:
            return "empty_answer"
        said = [(m.content.strip(), m.reasoning.strip(), m.tool_calls) for m in (better, worse)]
        return "identical_pair" if said[0] == said[1] else None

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
    """Rows that share a prompt. Their questions stay in file order, repeats included."""

    id: str
    prompt_hash: str
    questions: list[Question] = field(default_factory=list)

    @property
    def first(self) -> Question:
        return self.questions[0]

    @property
    def answered(self) -> list[Question]:
        """Data for RLHF may hold prompts alone."""
        return [question for question in self.questions if not question.answer.is_empty]

    @property
    def pairs(self) -> list[Question]:
        return [question for question in self.questions if not question.fault_as_pair]


def final_questions(conversation: Conversation) -> list[Question]:
    return [Question(conversation, i) for i, m in enumerate(conversation.messages) if m.final]


def answers_are_edits(questions: Sequence[Question], text_of: Callable[[Question], str]) -> bool:
    """Whether the typical answer is that text with a few words changed."""

    def likeness(question: Question) -> float:
        texts = text_of(question), question.answer.cells or question.answer.content
        before, after = (spaced(text[:2000]).split()[:200] for text in texts)
        return SequenceMatcher(None, before, after).ratio()

    return bool(questions) and median(map(likeness, questions)) > 0.6
