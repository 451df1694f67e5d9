"""A loaded model that answers conversations through its own template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Conversation, split_reasoning
from trunktune.data.patterns import fill
from trunktune.evaluation.items import Answer
from trunktune.models.hardware import Memory, memory_advice
from trunktune.models.loading import load_for_answers
from trunktune.models.stored import Contender
from trunktune.progress import Advance
from trunktune.prompts.encoding import EncodedChat, Encoder
from trunktune.prompts.rendering import Refused
from trunktune.tree.generation import Decoding, context_length, generate
from trunktune.tree.logprobs import example_logprobs
from trunktune.tree.merge import Example, Ids


@dataclass(frozen=True)
class Reply:
    """`ending` is `stop`, `token_limit`, or `unanswerable` for a prompt that cannot be given."""

    text: str
    ending: str


class Answerer:
    @memory_advice()
    def __init__(self, contender: Contender) -> None:
        self.patterns = contender.patterns
        self.encoder = Encoder(contender.tokenizer, contender.encoding, contender.escapes)
        self.model = load_for_answers(contender.base, contender.weights)
        self._latest: tuple[Conversation, EncodedChat] | None = None

    def prompt(self, answer: Answer) -> Ids:
        """Empty where the template refuses the chat."""
        try:
            return self._chat(answer.conversation).prompt(answer.index)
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
        room = context_length(self.model) - len(turn.prompt)
        return [Example.of(turn.prompt, turn.target[:room])] if room > 0 < len(turn.prompt) else []

    def reference(self, answer: Answer) -> str:
        """A tool call is text only in a template's own notation, so it is read back from there."""
        if answer.message.tool_calls and (examples := self.examples(answer)):
            return self.text_of(examples[0].ids[examples[0].trained].tolist())
        return split_reasoning(answer.message.content)[1].strip()

    def text_of(self, ids: Sequence[int]) -> str:
        """An answer without its stop token and its reasoning."""
        while ids and ids[-1] in self.encoder.stop_ids:
            ids = ids[:-1]
        return split_reasoning(self.encoder.vocabulary.decode(ids))[1].strip()

    @memory_advice()
    def continuations(
        self, prompts: Sequence[Ids], max_new_tokens: int, advance: Advance | None = None
    ) -> list[list[int]]:
        cache_tokens = Memory(self.model).cache_tokens()
        decoding = Decoding(self.encoder.stop_ids, max_new_tokens, cache_tokens=cache_tokens)
        return generate(self.model, prompts, decoding, advance)

    def reply(
        self, answers: Sequence[Answer], max_new_tokens: int, advance: Advance | None = None
    ) -> list[Reply]:
        stops = self.encoder.stop_ids
        prompts = [self.prompt(answer) for answer in answers]
        return [
            Reply(self.text_of(ids), "stop" if ids[-1] in stops else "token_limit")
            if ids
            else Reply("", "unanswerable")
            for ids in self.continuations(prompts, max_new_tokens, advance)
        ]

    @memory_advice()
    def losses(self, groups: Sequence[Sequence[Example]], advance: Advance) -> np.ndarray:
        """For each group, the summed negative log-probability of its targets and their number."""
        examples = [example for group in groups for example in group]
        budget = Memory(self.model).budget(checkpointing=True)
        logprobs = iter(example_logprobs(self.model, examples, budget, advance))
        sums = [[next(logprobs) for _ in group] for group in groups]
        return np.array([[-sum(float(p.sum()) for p in ps), sum(map(len, ps))] for ps in sums])

    def _chat(self, conversation: Conversation) -> EncodedChat:
        if self._latest is None or self._latest[0] is not conversation:
            self._latest = conversation, EncodedChat(self.encoder, self._reworded(conversation))
        return self._latest[1]

    def _reworded(self, conversation: Conversation) -> Conversation:
        """A table's prompts in the wording that this model was trained on, if its columns exist."""
        if self.patterns is None or self.patterns.input is None:
            return conversation
        messages = list(conversation.messages)
        try:
            for index, message in enumerate(messages):
                if message.role == "user" and message.cells is not None:
                    own = fill(self.patterns.input, conversation.rows[message.row], "user")
                    messages[index] = replace(message, content=own.content, trusted=own.trusted)
        except BadRecord:
            return conversation
        return replace(conversation, messages=messages)


def room_for(references: Sequence[Example]) -> int:
    """A token limit under which every reference, and a somewhat longer answer, would fit."""
    return math.ceil(1.25 * max((example.target_count for example in references), default=0)) + 8
