"""Encode a question for evaluation or RLHF in a model's own format, and decode its answer."""

from collections.abc import Sequence

import numpy as np

from trunktune.data.cells import as_text
from trunktune.data.conversation import Conversation
from trunktune.data.questions import Question
from trunktune.data.tool_calls import append_hermes_calls
from trunktune.prompts.encoding import EncodedChat, Encoder
from trunktune.prompts.rendering import Tools
from trunktune.prompts.reply_parser import ParsedReply
from trunktune.prompts.turns import ChatRefusedError, Turn
from trunktune.tree.merge import Example, Ids

PROMPT_TOKENS_FOR_MARKER = 64
"""A marker that opens reasoning is looked for in this many of a prompt's last tokens."""


class Prompter:
    """A prompter encodes questions for one model, whose context length is `context`."""

    def __init__(self, encoder: Encoder, context: int = 2**31) -> None:
        self.encoder = encoder
        self.context = context
        self._last_chat: EncodedChat | None = None

    def prompt(self, question: Question) -> Ids:
        """Return the ids that generation starts from, or none if the template refuses the chat."""
        try:
            ids, _ = self._chat(question.conversation).fit_prompt(question.index)
        except ChatRefusedError:
            return np.empty(0, np.int32)
        return ids

    def examples(self, question: Question) -> list[Example]:
        """Encode the reference answer as training would, as far as the model's context allows."""
        if question.is_raw_text:
            windows = self.encoder.text_windows(question.answer, question.index)
            return [window.example for window in windows]
        history = question.conversation.history(question.index)
        try:
            turn, _ = self._chat(question.conversation).fit(question.index, history)
        except ChatRefusedError:
            return []
        return self._truncate_to_context(turn)

    def pair(self, question: Question) -> list[Example]:
        """Encode the chosen and the rejected answer, or nothing if the template refuses them."""
        try:
            chosen, rejected = self._chat(question.conversation).fit_pair(question.index)
        except ChatRefusedError:
            return []
        return self._truncate_to_context(chosen) + self._truncate_to_context(rejected)

    def reference(self, question: Question) -> str:
        """Return the reference answer as text.

        A tool call is text only in a template's own notation, so it is encoded and decoded again.
        """
        if not question.answer.tool_calls:
            text = question.reference
            # The data, or `prompt.output`, may spell out the template's own markers.
            has_markers = text.startswith(self.encoder.markers.reasoning_start.strip())
            return self.encoder.parser.parse(text).text if has_markers else text
        history = question.conversation.history(question.index)
        try:
            turn, _ = self._chat(question.conversation).fit(question.index, history)
        except ChatRefusedError:
            calls = (as_text(call["function"]) for call in question.answer.tool_calls)
            return append_hermes_calls(question.reference, calls)
        return self.parse(turn.prompt, turn.target.tolist()).text

    def parse(self, prompt: Ids, ids: Sequence[int], tools: Tools = ()) -> ParsedReply:
        """Split the tokens that followed a prompt into reasoning, answer and tool calls."""
        encoder = self.encoder
        end = len(ids)
        while end and ids[end - 1] in encoder.stop_ids:
            end -= 1
        decode = encoder.vocabulary.decode
        prompt_end = decode(prompt[-PROMPT_TOKENS_FOR_MARKER:])
        return encoder.parser.parse(
            decode(ids[:end]), prompt_end, tools, is_finished=end < len(ids)
        )

    def _truncate_to_context(self, turn: Turn) -> list[Example]:
        """Return the turn as one example, or as none if its prompt is empty or leaves no room."""
        room = self.context - len(turn.prompt)
        if room <= 0 or len(turn.prompt) == 0:
            return []
        return [Example.of(turn.prompt, turn.target[:room])]

    def _chat(self, conversation: Conversation) -> EncodedChat:
        """Escape a conversation only once for all the questions in it."""
        if self._last_chat is None or self._last_chat.conversation is not conversation:
            self._last_chat = self.encoder.chat(conversation)
        return self._last_chat
