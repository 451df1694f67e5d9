"""A test or RLHF question as a model's own ids, and its ids back as text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trunktune.config import PatternConfig
from trunktune.data.cells import BadRecord, as_text, cell
from trunktune.data.conversation import Conversation, split_reasoning
from trunktune.data.patterns import fill
from trunktune.errors import UserError
from trunktune.evaluation.items import Answer
from trunktune.evaluation.metrics import Scored
from trunktune.prompts.encoding import EncodedChat, Encoder, Turn
from trunktune.prompts.objectives import fit_pair
from trunktune.prompts.rendering import Refused
from trunktune.tree.merge import Example, Ids


def source_of(answer: Answer, column: str | None) -> str:
    try:
        return as_text(cell(answer.record, column)) if column else ""
    except BadRecord as error:
        origin = answer.conversation.origin
        raise UserError(f"evaluation.source_column: {origin}: {error}") from None


class Prompter:
    """`context` is the most tokens that the model reads."""

    def __init__(
        self, encoder: Encoder, context: int = 2**31, patterns: PatternConfig | None = None
    ) -> None:
        self.encoder, self.context, self.patterns = encoder, context, patterns
        self._latest: tuple[Conversation, EncodedChat] | None = None

    def prompt(self, answer: Answer) -> Ids:
        """Empty where the template refuses the chat."""
        try:
            return self._chat(answer.conversation).fit_prompt(answer.index)[0]
        except Refused:
            return np.empty(0, np.int32)

    def examples(self, answer: Answer) -> list[Example]:
        """The reference as training would encode it, as far as the model can read."""
        if answer.message.role == "text":
            return [turn.example for turn in self.encoder.windows(answer.message, answer.index)]
        history = answer.conversation.history(answer.index)
        try:
            turn, _ = self._chat(answer.conversation).fit(answer.index, history, None, 0)
        except Refused:
            return []
        return self._readable(turn)

    def pair(self, answer: Answer) -> list[Example]:
        """The chosen and the rejected answer, or nothing."""
        rejected = answer.conversation.rejected_beside(answer.index)
        assert rejected is not None
        try:
            turns = fit_pair(self._chat(answer.conversation), answer.index, rejected)
        except Refused:
            return []
        return [example for turn in turns for example in self._readable(turn)]

    def scored(self, text: str, answers: Sequence[Answer], source_column: str | None) -> Scored:
        """A model's text beside the references that these answers hold."""
        first = answers[0]
        references = [self._reference(answer) for answer in answers if not answer.message.is_empty]
        source = source_of(first, source_column)
        return Scored(text, references, source, first.record, first.conversation.origin)

    def text_of(self, ids: Sequence[int]) -> str:
        """An answer without its stop token and its reasoning."""
        while ids and ids[-1] in self.encoder.stop_ids:
            ids = ids[:-1]
        return split_reasoning(self.encoder.vocabulary.decode(ids))[1].strip()

    def _readable(self, turn: Turn) -> list[Example]:
        room = self.context - len(turn.prompt)
        return [Example.of(turn.prompt, turn.target[:room])] if room > 0 < len(turn.prompt) else []

    def _reference(self, answer: Answer) -> str:
        """A tool call is text only in a template's own notation, so it is read back from there."""
        if answer.message.tool_calls and (examples := self.examples(answer)):
            return self.text_of(examples[0].ids[examples[0].trained].tolist())
        return split_reasoning(answer.message.content)[1].strip()

    def _chat(self, conversation: Conversation) -> EncodedChat:
        if self._latest is None or self._latest[0] is not conversation:
            self._latest = conversation, EncodedChat(self.encoder, self.reworded(conversation))
        return self._latest[1]

    def reworded(self, conversation: Conversation) -> Conversation:
        """A table's prompts in the wording that this model was trained on, if its columns exist."""
        if self.patterns is None or self.patterns.input is None:
            return conversation
        messages = list(conversation.messages)
        try:
            for index, message in enumerate(messages):
                if message.role == "user" and message.cells is not None:
                    own = fill(self.patterns.input, conversation.rows[message.row], "user")
                    messages[index] = replace(own, parent=message.parent, row=message.row)
        except BadRecord:
            return conversation
        return replace(conversation, messages=messages)
