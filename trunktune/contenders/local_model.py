"""A language model in this process, together with its prompt format and its answer type."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import starmap, zip_longest

from transformers import PreTrainedModel

from trunktune.answers import answer_type_for
from trunktune.answers.decoding import Decoder, Reply
from trunktune.data.conversation import Message
from trunktune.data.questions import Question
from trunktune.models.hardware import choose_device
from trunktune.models.loading import load_for_inference
from trunktune.models.memory_budget import Memory, explain_out_of_memory
from trunktune.models.stored import ModelSpec
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompter import Prompter
from trunktune.runtime.progress import AdvanceProgress, progress
from trunktune.tree.decoding import Trace, Watcher
from trunktune.tree.generation import Decoding, Guide, context_length, generate
from trunktune.tree.merge import Ids
from trunktune.tree.static_decoder import exclusive_use_of

TOKEN_LIMIT_WITHOUT_REFERENCES = 256
CHARACTERS_TOKENIZED_AT_ONCE = 2**15


def token_limit_for(longest_answer: int) -> int:
    """Return a token limit under which this answer, and a somewhat longer one, would fit."""
    if not longest_answer:
        return TOKEN_LIMIT_WITHOUT_REFERENCES
    return math.ceil(1.25 * longest_answer) + 8


class LocalModel:
    """The weights load with the first question. For a stored version, use the subclass `Model`."""

    token_limit = 2**31
    """The most tokens that it may write. Only a stored model has a limit of its own."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.answer_type = answer_type_for(spec.format.form)

    @cached_property
    def network(self) -> PreTrainedModel:
        with explain_out_of_memory(), exclusive_use_of(choose_device(self.spec.base.device)):
            return load_for_inference(self.spec.base, self.spec.weights)

    @cached_property
    def prompter(self) -> Prompter:
        return Prompter(Encoder(self.spec.format), context_length(self.network))

    @cached_property
    def decoder(self) -> Decoder:
        return self.answer_type.decoder(self.prompter.encoder)

    def unload(self) -> None:
        """Free the weights. The next question loads them again."""
        vars(self).pop("network", None)

    def reply(
        self, questions: Sequence[Question], max_new_tokens: int, title: str = "the model"
    ) -> list[Reply]:
        """Answer each question greedily. `title` names the model in the progress bar."""
        replies, traces = self.uncalibrated_reply(questions, max_new_tokens, title)
        return list(map(self.calibrated, replies, traces))

    def uncalibrated_reply(
        self, questions: Sequence[Question], max_new_tokens: int, title: str
    ) -> tuple[list[Reply], list[Trace]]:
        """Return the replies without a confidence, and their traces, which are empty for text."""
        prompts = list(map(self.prompt_for, questions))
        limit = self.decoder.token_limit(max_new_tokens)
        started = time.perf_counter()
        guides = self.decoder.guides(len(prompts))
        traces = [Trace() for _ in prompts]
        to_fill = traces if self.answer_type.has_confidence else ()
        with progress(f"Answers of {title}", len(prompts)) as advance:
            answers = self.generate_ids(prompts, limit, advance, guides, to_fill)
        seconds_each = (time.perf_counter() - started) / max(len(prompts), 1)
        replies = starmap(self.read_reply, zip_longest(questions, prompts, answers, guides))
        return [replace(reply, seconds=seconds_each) for reply in replies], traces

    def prompt_for(self, question: Question) -> Ids:
        return self.prompter.prompt(self._shortened(question))

    def read_reply(
        self, question: Question, prompt: Ids, ids: list[int], guide: Guide | None
    ) -> Reply:
        """Return the reply that the generated `ids` stand for, without a confidence."""
        tools = question.conversation.tools
        reply = self.decoder.reply(prompt, ids, guide, tools) if ids else Reply("", "unanswerable")
        return replace(reply, prompt_tokens=len(prompt))

    def calibrated(self, reply: Reply, trace: Trace) -> Reply:
        """Return the reply with its confidence, which is lowered if the prompt is unfamiliar."""
        reply = self.answer_type.with_confidence(reply, self.spec.calibration)
        if self.spec.familiar and trace.steps:
            return reply.discounted(self.spec.familiar.familiarity(trace.total[None]).item())
        return reply

    @explain_out_of_memory()
    def generate_ids(
        self,
        prompts: Sequence[Ids],
        max_new_tokens: int,
        advance: AdvanceProgress | None = None,
        guides: Sequence[Guide] = (),
        traces: Sequence[Trace] = (),
        watchers: Sequence[Watcher] = (),
    ) -> list[list[int]]:
        """Return each prompt's greedy continuation. Without `guides` it is unconstrained."""
        decoding = self.decoding(max_new_tokens)
        return generate(self.network, prompts, decoding, advance, guides, traces, watchers)

    def decoding(self, max_new_tokens: int) -> Decoding:
        """Return the settings for greedy decoding that fit into the free memory."""
        memory = Memory(self.network)
        tokens_per_pass = memory.budget(checkpointing=True).tokens
        stop_ids = self.spec.format.stop_ids
        return Decoding(stop_ids, max_new_tokens, 0.0, memory.cache_tokens(), tokens_per_pass)

    def _shortened(self, question: Question) -> Question:
        """Return a question with the same outcome, in which no message is needlessly long.

        A tokenizer takes hundreds of bytes for each character. A message that overflows the context
        is left out or makes the question unanswerable, and so does any start of it that overflows.
        """
        chat = question.conversation
        if all(len(message.content) <= CHARACTERS_TOKENIZED_AT_ONCE for message in chat.messages):
            return question
        messages = list(map(self._overflowing_start, chat.messages))
        return replace(question, conversation=replace(chat, messages=messages))

    def _overflowing_start(self, message: Message) -> Message:
        """Return the start of the message that overflows the context, or all of it if it fits."""
        encoder = self.prompter.encoder
        # Pieces have a few more tokens than the whole text, which the margin makes up for.
        remaining = 1.1 * max(self.prompter.context, encoder.config.max_length)
        for start in range(0, len(message.content), CHARACTERS_TOKENIZED_AT_ONCE):
            end = start + CHARACTERS_TOKENIZED_AT_ONCE
            remaining -= len(encoder.vocabulary.encode(message.content[start:end]))
            if remaining < 0:
                return replace(message, content=message.content[:end])
        return message
