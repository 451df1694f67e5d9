"""Keep a change of prompt format from helping or harming a contender.

A stored version is asked in the format that it was trained in, and every contender's answers are
put into today's `prompt.output`, so that the fixed text there wins and loses nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from trunktune.answers.answer_type import AnswerType
from trunktune.answers.decoding import Reply
from trunktune.config import PatternConfig
from trunktune.contenders.completer import Completer, CompleterWrapper
from trunktune.data.conversation import Conversation
from trunktune.data.patterns import columns_of, is_json_object, parse_cells, scored_part
from trunktune.data.personal.redactor import Redactor, placeholders_in, with_stand_ins
from trunktune.data.prompt_conversion import ConversionError, PromptFormatConverter
from trunktune.data.questions import Item, Question


class ReformattedVersion(Completer):
    """A stored version on today's data. `answer_type` and `redactor` are those of its training.

    It knows no placeholder of a kind that only `todays_redactor` has. So it reads a made-up value
    there, and such values in its answers are redacted as those of the references were.
    """

    def __init__(
        self,
        inner: Completer,
        conversion: PromptFormatConverter,
        answer_type: AnswerType,
        redactor: Redactor,
        todays_redactor: Redactor,
    ) -> None:
        self.inner = inner
        self.title = inner.title
        self.conversion = conversion
        self._answer_type = answer_type
        self._redactor = redactor
        self.newly_redacted = todays_redactor.without(redactor.kinds)
        # Each entry also holds the original chat, so that no other object can get its id.
        self._converted_chats: dict[int, tuple[Conversation, Conversation | None]] = {}

    @property
    def vocabulary(self) -> str | None:
        return self.inner.vocabulary

    def can_be_asked(self, items: Sequence[Item]) -> bool:
        return len(self._converted_items(items)) == len(items)

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        replies = [Reply("", "unanswerable")] * len(items)
        converted = self._converted_items(items)
        if not converted:
            return replies
        answers = self.inner.complete(list(converted.values()), max_new_tokens)
        for index, reply in zip(converted, answers, strict=True):
            if reply.ending != "unanswerable":
                reply = self._redacted(reply)
                text = self._in_todays_format(reply.text, items[index], converted[index])
                replies[index] = replace(reply, text=text)
        return replies

    def reference(self, question: Question) -> str:
        return self.inner.reference(question)

    def losses(self, items: Sequence[Item]) -> np.ndarray:
        return self._measure(items, self.inner.losses)

    def losses_without_questions(
        self, items: Sequence[Item], training: Iterable[Question], seed: int
    ) -> np.ndarray:
        return self._measure(
            items, lambda converted: self.inner.losses_without_questions(converted, training, seed)
        )

    def preferences(self, items: Sequence[Item]) -> np.ndarray:
        return self._measure(items, self.inner.preferences)

    def targets(self, items: Sequence[Item]) -> list[str]:
        converted = self._converted_items(items)
        targets = dict(zip(converted, self.inner.targets(list(converted.values())), strict=True))
        return [targets.get(index, "") for index in range(len(items))]

    def trained_on(self, questions: Sequence[Question]) -> list[bool]:
        """A question counts as seen if the version met it in either format."""
        converted = [self._converted(question) or question for question in questions]
        seen = zip(self.inner.trained_on(questions), self.inner.trained_on(converted), strict=True)
        return [any(in_either) for in_either in seen]

    def _redacted(self, reply: Reply) -> Reply:
        redact = self.newly_redacted.value
        return replace(
            reply,
            text=redact(reply.text),
            reasoning=redact(reply.reasoning),
            text_beside_calls=redact(reply.text_beside_calls),
            calls=tuple(redact(reply.calls)),
        )

    def _has_unknown_placeholder(self, item: Item) -> bool:
        """Return whether a reference has one, which this version would find unlikely."""
        answers = [[each.answer.content, each.answer.tool_calls] for each in item.questions]
        return not placeholders_in(answers).isdisjoint(self.newly_redacted.kinds)

    def _in_todays_format(self, text: str, item: Item, converted_item: Item) -> str:
        pairs = list(zip(item.questions, converted_item.questions, strict=True))
        # A right answer is recognised before it is parsed, as a cell may contain the separator.
        for question, converted in pairs:
            if text in (converted.reference, self._answer_type.normalize(converted.reference)):
                return question.reference
        if all(today.answer.content == converted.answer.content for today, converted in pairs):
            return text
        is_table = item.first.answer.cells is not None
        return self.conversion.convert_answer(text, is_table, item.first.reference)

    def _measure(
        self, items: Sequence[Item], measure: Callable[[Sequence[Item]], np.ndarray]
    ) -> np.ndarray:
        rows = np.zeros((len(items), 2))
        converted = {
            index: item
            for index, item in self._converted_items(items).items()
            if not self._has_unknown_placeholder(item)
        }
        if converted:
            rows[list(converted)] = measure(list(converted.values()))
        return rows

    def _converted_items(self, items: Sequence[Item]) -> dict[int, Item]:
        """Return the items that the version can be asked, in its format and by their indices."""
        converted = {}
        for index, item in enumerate(items):
            questions = list(filter(None, map(self._converted, item.questions)))
            if len(questions) == len(item.questions):
                converted[index] = replace(item, questions=questions)
        return converted

    def _converted(self, question: Question) -> Question | None:
        chat = question.conversation
        if id(chat) not in self._converted_chats:
            try:
                in_its_format = self._redactor.prompts_in(
                    self.conversion.convert_conversation(chat)
                )
                in_its_format = with_stand_ins(in_its_format, self.newly_redacted.kinds)
                self._converted_chats[id(chat)] = chat, self._in_its_spelling(in_its_format)
            except ConversionError as error:
                self._converted_chats[id(chat)] = chat, None
                self.unsupported_reason = f"{self.title.capitalize()} {error}"
        _, converted = self._converted_chats[id(chat)]
        if converted is None:
            return None
        # Only a system message is ever added or removed, and that comes first.
        return Question(converted, question.index + len(converted.messages) - len(chat.messages))

    def _in_its_spelling(self, chat: Conversation) -> Conversation:
        """Return the chat with the references spelt as the version was trained to write them."""
        messages = list(chat.messages)
        for index, message in enumerate(messages):
            text = self._answer_type.normalize(message.content) if message.final else None
            if text and text != message.content:
                messages[index] = replace(message, content=text, trusted=[])
        return replace(chat, messages=messages)


class ReformattedRival(CompleterWrapper):
    """A rival, whose answers may be bare values or follow the examples that it has learnt from.

    `conversion` leads from the format of those examples to today's.
    """

    def __init__(self, inner: Completer, conversion: PromptFormatConverter) -> None:
        super().__init__(inner)
        self.conversion = conversion

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        # Its examples, a column and an endpoint's cached responses have their calls in Hermes form.
        replies = [reply.with_hermes_calls() for reply in super().complete(items, max_new_tokens)]
        for index, (item, reply) in enumerate(zip(items, replies, strict=True)):
            if reply.text and (text := self._in_todays_format(reply.text, item.first)):
                replies[index] = replace(reply, text=text)
        return replies

    def _in_todays_format(self, text: str, question: Question) -> str:
        conversion = self.conversion
        learnt_pattern = scored_part(conversion.stored.output) or ""
        if not parse_cells(text, learnt_pattern):
            is_whole_object = is_json_object(text) and is_json_object(question.reference)
            has_several_columns = len(columns_of(scored_part(conversion.current.output))) > 1
            if is_whole_object or has_several_columns:
                return text
            conversion = replace(conversion, stored=PatternConfig())  # It is a bare value.
        return conversion.convert_answer(
            text, question.answer.cells is not None, question.reference
        )
