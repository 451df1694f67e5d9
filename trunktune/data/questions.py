"""Questions are the places in a conversation where a model answers. Items group them by prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from statistics import median

from trunktune.config import Turns
from trunktune.data.cells import as_text
from trunktune.data.conversation import Conversation, Message, Row, split_reasoning
from trunktune.data.tool_calls import Call
from trunktune.data.unspaced_scripts import space_out_characters

MIN_EDIT_SIMILARITY = 0.6
MAX_COMPARED_CHARACTERS = 2000
MAX_COMPARED_WORDS = 200


@dataclass(frozen=True)
class Question:
    """Everything in a conversation before the message at `index`, which is the data's answer."""

    conversation: Conversation
    index: int

    @property
    def answer(self) -> Message:
        return self.conversation.messages[self.index]

    @property
    def reference(self) -> str:
        """The text of the data's answer, without its reasoning."""
        return split_reasoning(self.answer.content)[1].strip()

    @property
    def calls(self) -> list[Call]:
        """The tool calls of the data's answer."""
        return [call["function"] for call in self.answer.tool_calls]

    @property
    def earlier_turn(self) -> int | None:
        """The answer's number in its record, from 1, unless it is that record's own answer."""
        if self.answer.final:
            return None
        chat = self.conversation
        turns = [index for index in chat.answers() if chat.messages[index].row == self.answer.row]
        return turns.index(self.index) + 1 if len(turns) > 1 else None

    @property
    def record(self) -> Row:
        """The row of the source that holds the answer."""
        return self.conversation.rows[self.answer.row]

    @property
    def origin(self) -> str:
        """The file name and row number of `record`."""
        root_origin = self.conversation.origin
        numbers = self.conversation.row_numbers
        if not numbers:
            return root_origin
        return root_origin.removesuffix(str(numbers[0])) + str(numbers[self.answer.row])

    @property
    def text(self) -> str:
        """The text of the last message before the answer."""
        message = self._last_message
        return message.content if message else ""

    @property
    def bare_text(self) -> str:
        """The same as `text`, without the literal text that `prompt.input` adds to the cells."""
        message = self._last_message
        return message.cells if message and message.cells else self.text

    @property
    def history(self) -> list[dict[str, str]]:
        """The chat before the answer as plain text. A tool's result counts as a user message."""
        history = []
        for message in self._earlier_messages():
            role = "user" if message.role == "tool" else message.role
            calls = "".join(as_text(call["function"]) for call in message.tool_calls)
            history.append({"role": role, "content": message.content + calls})
        return history

    @property
    def is_raw_text(self) -> bool:
        return self.answer.role == "text"

    def has_answer_field(self, needs_answers: bool) -> bool:
        """Return whether the record has a place for the answer, even if that is blank.

        Where answers are not needed, the reader adds an empty one to a record that has none.
        """
        has_field = needs_answers or self.answer.cells is not None or not self.answer.is_empty
        return has_field and not self.is_raw_text

    def is_blank(self, counts_system_text: bool) -> bool:
        """Return whether the user has said nothing so far."""
        last = self._last_message
        if last is None or last.role != "user" or not last.is_empty:
            return False
        return all(
            message.is_empty or (message.role == "system" and not counts_system_text)
            for message in self._earlier_messages()
        )

    @property
    def pair_problem(self) -> str | None:
        """The reason why the answer is not part of a usable preference pair, or None if it is."""
        rejected_index = self.conversation.rejected_sibling(self.index)
        if rejected_index is None:
            return "no_rejected_answer"
        chosen = self.answer
        rejected = self.conversation.messages[rejected_index]
        if chosen.is_empty or rejected.is_empty:
            return "empty_answer"
        if (
            chosen.content.strip() == rejected.content.strip()
            and chosen.reasoning.strip() == rejected.reasoning.strip()
            and chosen.tool_calls == rejected.tool_calls
        ):
            return "identical_pair"
        return None

    @property
    def _last_message(self) -> Message | None:
        parent = self.answer.parent
        return None if parent is None else self.conversation.messages[parent]

    def _earlier_messages(self) -> list[Message]:
        messages = self.conversation.messages
        return [messages[index] for index in self.conversation.history(self.index)]


@dataclass
class Item:
    """The questions that share a prompt, in file order and with any repeats."""

    id: str
    prompt_hash: str
    questions: list[Question] = field(default_factory=list)

    @property
    def first(self) -> Question:
        return self.questions[0]

    @property
    def answered(self) -> list[Question]:
        """The questions that have an answer in the data. Data for RLHF may have none."""
        return [question for question in self.questions if not question.answer.is_empty]

    @property
    def pairs(self) -> list[Question]:
        return [question for question in self.questions if not question.pair_problem]


def final_questions(conversation: Conversation) -> list[Question]:
    """Return the questions that end a chat."""
    return [
        Question(conversation, index)
        for index, message in enumerate(conversation.messages)
        if message.final
    ]


def scored_questions(conversation: Conversation, turns: Turns) -> list[Question]:
    """Return the questions that evaluation asks.

    An earlier turn is not one if it is empty, if the data marks it as not to be learnt, or if it
    opens the chat.
    """
    if turns == "last":
        return final_questions(conversation)
    questions = []
    has_prompt: list[bool] = []
    for index, message in enumerate(conversation.messages):
        follows_user = message.parent is not None and has_prompt[message.parent]
        has_prompt.append(follows_user or message.role == "user")
        is_answer = message.role == "assistant" and message.trained and not message.rejected
        if message.final or (is_answer and follows_user and not message.is_empty):
            questions.append(Question(conversation, index))
    return questions


def answers_are_edits(questions: Sequence[Question], text_of: Callable[[Question], str]) -> bool:
    """Return whether the typical answer is `text_of(question)` with a few words changed."""

    def words(text: str) -> list[str]:
        return space_out_characters(text[:MAX_COMPARED_CHARACTERS]).split()[:MAX_COMPARED_WORDS]

    def similarity(question: Question) -> float:
        answer = question.answer.cells or question.answer.content
        return SequenceMatcher(None, words(text_of(question)), words(answer)).ratio()

    return bool(questions) and median(map(similarity, questions)) > MIN_EDIT_SIMILARITY
