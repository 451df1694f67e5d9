"""Constrained decoding of JSON, with a grammar that llguidance builds from the schema."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from trunktune.answers.decoding import Decoder, Reply, target_ids
from trunktune.answers.json_confidence import field_logprobs
from trunktune.answers.json_grammar import lark_grammar
from trunktune.answers.json_key_order import listed_keys
from trunktune.answers.json_sets import SchemaSets, SetTracker
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import Question
from trunktune.errors import UserError
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompter import Prompter
from trunktune.prompts.rendering import Tools
from trunktune.tree.merge import Ids

# Outside a set, only a token that opens a list and gets past an item could repeat one.
_REACHES_A_SECOND_ITEM = re.compile(rb"\[.+,", re.DOTALL)


class JsonDecoder(Decoder):
    """`opening` has the tokens that the template puts before an answer, such as empty reasoning."""

    def __init__(self, form: AnswerForm, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.opening, text_before, text_after = _around_an_answer(form, encoder)
        self.schema = form.json_schema or {}
        self.sets = SchemaSets(self.schema)
        self._answer_start = len(text_before.encode())
        grammar = lark_grammar(self.schema, form.separators, text_before, text_after)
        self._tokenizer = LLTokenizer(encoder.vocabulary.settings, eos_token=encoder.stop_ids)
        self.matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if self.matcher.is_error():
            cause = self.matcher.get_error().partition("\n")[0]
            raise UserError(
                f"answers.schema cannot be used for constrained decoding: {cause:.300}. "
                "Simplify it."
            )

    def guides(self, count: int) -> list[Any]:
        return [JsonGuide(self) for _ in range(count)]

    def reply(self, prompt: Ids, ids: list[int], guide: "JsonGuide", tools: Tools = ()) -> Reply:
        answer = [token for token in ids[len(self.opening) :] if token not in self.encoder.stop_ids]
        text = self.encoder.parser.without_answer_end(self.encoder.vocabulary.decode(answer))
        logprob = sum(guide.logprobs)
        if not guide.is_finished:
            fields = dict.fromkeys(listed_keys({}, self.schema)[0], logprob)
            return Reply(text, "token_limit", len(ids), logprob=logprob, field_logprobs=fields)
        pieces = list(map(self.bytes_of, guide.tokens))
        fields = field_logprobs(pieces, guide.logprobs, self._answer_start, self.schema)
        return Reply(text, "stop", len(ids), logprob=logprob, field_logprobs=fields)

    def bytes_of(self, token: int) -> bytes:
        return b"" if token in self.encoder.stop_ids else self._tokenizer.decode_bytes([token])

    @cached_property
    def tokens_reaching_a_second_item(self) -> NDArray[np.int_]:
        tokens = range(self.encoder.vocabulary.size)
        found = [token for token in tokens if _REACHES_A_SECOND_ITEM.search(self.bytes_of(token))]
        return np.array(found, int)

    def can_write(self, question: Question) -> bool:
        """Return whether the grammar allows the data's answer, in the tokens that are trained."""
        guide = JsonGuide(self)
        mask = np.zeros(self.encoder.vocabulary.size, bool)
        for example in Prompter(self.encoder).examples(question):
            for token in example.ids[example.trained].tolist():
                mask[:] = False
                guide.allow(mask)
                if not mask[token] or token in self.encoder.stop_ids:
                    return bool(mask[token])
                if guide.follow(token, 0):
                    return guide.is_finished
        return True


class JsonGuide:
    """Follows one answer. To save memory, it has a matcher only while the answer is written."""

    def __init__(self, decoder: JsonDecoder) -> None:
        self.decoder = decoder
        self.opening_left = list(decoder.opening)
        self.is_finished = False
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self._set_tracker = SetTracker(decoder.sets) if decoder.sets.exist else None

    def allow(self, mask: NDArray[np.bool_]) -> None:
        if self.opening_left:
            mask[self.opening_left[0]] = True
            return
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(mask)]
        mask[: len(allowed)] = allowed
        if tracker := self._set_tracker:
            if tracker.is_in_set:
                doubtful = np.flatnonzero(mask)
            else:
                doubtful = self.decoder.tokens_reaching_a_second_item
                doubtful = doubtful[mask[doubtful]]
            for token in doubtful.tolist():
                mask[token] = tracker.after(self.decoder.bytes_of(token)) is not None

    def follow(self, token: int, logprob: float) -> Sequence[int]:
        if self.opening_left:
            del self.opening_left[0]
            return ()
        self.tokens.append(token)
        self.logprobs.append(logprob)
        matcher = self._matcher
        stop_ids = self.decoder.encoder.stop_ids
        if token not in stop_ids and matcher.consume_token(token) and not matcher.is_stopped():
            if self._set_tracker:
                self._set_tracker = self._set_tracker.after(self.decoder.bytes_of(token))
            return ()
        # A matcher that reaches one of its own limits stops even in the middle of an answer.
        self.is_finished = matcher.is_accepting() and not matcher.is_error()
        del self._matcher
        return () if token in stop_ids else stop_ids[:1]

    @cached_property
    def _matcher(self) -> LLMatcher:
        return self.decoder.matcher.deep_copy()


def _around_an_answer(form: AnswerForm, encoder: Encoder) -> tuple[list[int], str, str]:
    """Return what the template adds to an answer: whole tokens before it, then text either side."""
    vocabulary = encoder.vocabulary
    ids = np.array(target_ids("{}", form, encoder)[:-1], np.int32)
    # Some tokenizers drop a space at the start of a text, so the ids are decoded after a word.
    word = vocabulary.encode("a")

    def text_from(start: int) -> str:
        return vocabulary.decode_after(np.concatenate([word, ids[:start]]), ids[start:])

    start = max(index for index in range(len(ids)) if "{}" in text_from(index))
    before, _, after = text_from(start).partition("{}")
    # The grammar has only text. Where a control token would follow, the guide stops the answer.
    return ids[:start].tolist(), before, re.split(vocabulary.control_pattern, after)[0]
