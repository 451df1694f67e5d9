"""A model's reply, and the decoder that reads it from the generated tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from trunktune.data.answer_form import AnswerForm
from trunktune.data.conversation import Conversation, Message
from trunktune.data.patterns import columns_of, fill_pattern
from trunktune.data.tool_calls import HERMES_TAG, Call, split_hermes_calls
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompter import Prompter
from trunktune.prompts.rendering import Tools
from trunktune.tree.merge import Ids

if TYPE_CHECKING:
    from trunktune.tree.generation import Guide

Ending = Literal["stop", "token_limit", "unanswerable", "not_asked"]
"""`unanswerable` means that the prompt could not be given; `not_asked`, that no metric needs it."""

MIN_STORED_TOKEN_LIMIT = 512
"""Every stored model may write this many tokens, however short its training answers were."""


def limit_to_store(max_new_tokens: int | None) -> int:
    """Return `evaluation.max_new_tokens` if it raises a stored model's limit, and otherwise 0.

    The training step gets only this, so that a change to a low limit does not train again.
    """
    return max_new_tokens if max_new_tokens and max_new_tokens > MIN_STORED_TOKEN_LIMIT else 0


@dataclass(frozen=True)
class Reply:
    """What any contender answered to one question, and what that cost."""

    text: str
    ending: Ending = "stop"
    tokens: int = 0
    lacked_room: bool = False
    """Whether the token limit was too low for a right answer."""
    has_reasoned: bool = False
    """Whether a truncated reply spent some of its tokens on reasoning."""
    is_retryable: bool = False
    """Whether an unanswerable question may be answered at another try."""
    seconds: float = 0.0
    prompt_tokens: int = 0
    logprob: float | None = None
    """The answer's log-probability under constrained decoding, if its type has a confidence."""
    confidence: float | None = None
    """The chance that the answer is right. Without a calibration, the model's own probability."""
    field_logprobs: Mapping[str, float] = field(default_factory=dict)
    """For each top-level key of a JSON answer, the part of `logprob` that decided it."""
    field_confidence: Mapping[str, float] = field(default_factory=dict)
    """For each of those keys, the chance that its value is right, or that it is rightly absent."""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    """The tool calls that could be read. `text` has them too, in the contender's own notation."""
    text_beside_calls: str = ""
    has_malformed_call: bool = False

    @property
    def content(self) -> str:
        """The answer without its tool calls."""
        return self.text_beside_calls if self.calls else self.text

    def discounted(self, familiarity: float) -> Reply:
        """Return the reply with each confidence multiplied by the prompt's familiarity."""
        if self.confidence is None:
            return self
        return replace(
            self,
            confidence=familiarity * self.confidence,
            field_confidence={
                key: familiarity * confidence for key, confidence in self.field_confidence.items()
            },
        )

    def with_hermes_calls(self) -> Reply:
        """Read the calls in the text, for a contender that has no template to read them by."""
        if self.calls or HERMES_TAG not in self.text:
            return self
        content, calls = split_hermes_calls(self.text)
        return replace(
            self,
            calls=tuple(calls),
            text_beside_calls=content.strip() if calls else "",
            has_malformed_call=HERMES_TAG in content,
        )


class Decoder:
    """Greedy decoding without a constraint. A constrained answer type has a subclass."""

    fixed_steps: int | None = None
    """The usual number of decoding steps, for answers that always end whatever the token limit."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def token_limit(self, wanted: int) -> int:
        return wanted

    def guides(self, count: int) -> list[Guide]:
        """Return a new guide for each of `count` answers, or none if decoding is free."""
        return []

    def reply(self, prompt: Ids, ids: list[int], guide: Any, tools: Tools = ()) -> Reply:
        """Return the reply that the generated `ids` stand for. There is at least one id."""
        parsed = Prompter(self.encoder).parse(prompt, ids, tools)
        is_truncated = ids[-1] not in self.encoder.stop_ids
        return Reply(
            parsed.text,
            "token_limit" if is_truncated else "stop",
            len(ids),
            has_reasoned=is_truncated and parsed.has_reasoned,
            reasoning=parsed.reasoning,
            calls=parsed.calls,
            text_beside_calls=parsed.content if parsed.calls else "",
            has_malformed_call=parsed.has_malformed_call,
        )


def target_ids(answer: str, form: AnswerForm, encoder: Encoder) -> list[int]:
    """Return the tokens in which an answer is trained, up to and including the first stop token.

    They include whatever the template writes around an answer.
    """
    # A space at the end of the prompt becomes part of the answer's first token.
    pattern = encoder.format.patterns.input or "?"
    if not pattern.endswith(" "):
        pattern += " " * form.spaces_after_prompts
    chat = Conversation()
    chat.append(fill_pattern(pattern, dict.fromkeys(columns_of(pattern), "?"), "user"))
    chat.append(Message("assistant", answer, final=True))
    ids = encoder.chat(chat).fit(1, [0], None, 0)[0].target.tolist()
    first_stop = next(index for index, token in enumerate(ids) if token in encoder.stop_ids)
    return ids[: first_stop + 1]
