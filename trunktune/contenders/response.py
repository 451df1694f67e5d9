"""Read an endpoint's completions and errors, which each provider words in its own way."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trunktune.data.cells import as_list, as_text
from trunktune.data.conversation import TYPED_REASONING_END, TYPED_REASONING_START, split_reasoning
from trunktune.data.tool_calls import append_hermes_calls

Request = dict[str, Any]
"""A request body without the model."""

OUT_OF_TOKENS = "it used up its tokens before it answered; raise its endpoint's options.max_tokens"

# Any other finish reason is a filter's, such as Gemini's `content_filter: RECITATION`.
_FINISHED = (
    "",
    "stop",
    "tool_calls",
    "function_call",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
)
_TRUNCATED = ("length", "max_tokens", "model_length")
_ABORTED = ("error", "abort", "insufficient_system_resource")

# Where a provider has no code for an error, these are the words of its message.
_FILTERED = (
    "content_filter",
    "content filter",
    "content_policy",
    "content management policy",
    "content exists risk",
    "data_inspection_failed",
    "invalid_prompt",
    "moderation",
    "flagged",
)
_TOO_LONG = (
    "context_length_exceeded",
    "exceed_context_size",
    "maximum context length",
    "prompt is too long",
    "input token count",
)
_NO_QUOTA = (
    "insufficient_quota",
    "billing_not_active",
    "credit balance is too low",
    "reached your specified api usage limits",
)


@dataclass(frozen=True)
class Response:
    """An endpoint's answer to one request. The cache stores these field names.

    `text` ends with any tool calls, in Hermes form.
    `failure` says why there is no `text`, and `may_come_later` that another try may succeed.
    `cut_at` is the token limit that truncated the answer, or 0. `model` is the name that the
    server reported.
    """

    text: str = ""
    failure: str = ""
    may_come_later: bool = False
    cut_at: int = 0
    tokens: int = 0
    prompt_tokens: int = 0
    seconds: float = 0.0
    model: str = ""
    has_reasoned: bool = False
    is_from_ollama: bool = False


class ServerError(Exception):
    """An error that a server sent, with the fields of its body that describe it."""

    def __init__(self, status: int, body: Any) -> None:
        error = next(iter(as_list(body)), "")  # Gemini puts its error into a list.
        if isinstance(error, dict):
            error = error.get("error") or error
        if not isinstance(error, dict):
            error = {"message": error}
        # OpenRouter passes on the provider's own error as `raw`, and may send any under status 200.
        metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
        raw = metadata.get("raw")
        code = error.get("code")
        self.status = code if status == 200 and isinstance(code, int) else status
        message = error.get("message") or error.get("detail")
        super().__init__(f"status {self.status}, {as_text(message)} {as_text(raw)}".strip(" ,."))
        # Other fields may quote the user's text, which must not be taken for the error's words.
        fields = (message, raw, code, error.get("type"), error.get("param"), *metadata.keys())
        self._words = " ".join(map(as_text, fields)).lower()
        self._details = as_text(error.get("details"))

    def mentions(self, *phrases: str) -> bool:
        return any(phrase in self._words for phrase in phrases)

    @property
    def is_rejection(self) -> bool:
        """Whether the same request would fail again."""
        return self.status in (400, 413, 422)

    @property
    def is_about_the_prompt(self) -> bool:
        """Whether this prompt was filtered or too long, so that others may still be answered."""
        is_refused = self.is_rejection or self.status == 403
        return self.status == 413 or (is_refused and self.mentions(*_FILTERED, *_TOO_LONG))

    @property
    def is_about_the_key(self) -> bool:
        return self.status == 401 or (self.is_rejection and self.mentions("valid api key"))

    @property
    def is_out_of_quota(self) -> bool:
        # Gemini's message is the same for a minute's quota, which is only a rate limit.
        return self.status == 402 or self.mentions(*_NO_QUOTA) or "PerDay" in self._details

    @property
    def is_out_of_tokens(self) -> bool:
        """OpenAI and Azure send this in place of a completion that holds only reasoning."""
        return self.is_rejection and self.mentions("output limit was reached")


def read_completion(completion: Any, token_limit: int) -> Response:
    """Return the response in a body that came with status 200, or raise its `ServerError`."""
    if completion.get("error"):
        raise ServerError(200, completion)
    choice = completion["choices"][0] if completion["choices"] else {}
    if choice.get("error"):
        raise ServerError(200, choice)
    message = choice.get("message") or {}
    reason = choice.get("finish_reason") or ""
    text = _answer_text(message)
    is_truncated = reason.lower() in _TRUNCATED
    failure = ""
    may_come_later = False
    if reason.lower() in _ABORTED:
        failure, may_come_later = "the server aborted its answer", True
    elif message.get("refusal"):
        failure = "it refused to answer"
    elif reason.lower() not in _FINISHED + _TRUNCATED:
        failure = f"its answer was stopped with the reason '{reason:.80}'"
    elif is_truncated and (not text or text.startswith(TYPED_REASONING_START)):
        failure = OUT_OF_TOKENS
    elif not text:
        failure, may_come_later = "its answer was empty", True
    usage = completion.get("usage") or {}
    return Response(
        # JSON can carry lone surrogates, which cannot be written as UTF-8.
        text="" if failure else text.encode(errors="replace").decode(),
        failure=failure,
        may_come_later=may_come_later,
        cut_at=max(token_limit, 1) if is_truncated else 0,  # A request may have had no limit.
        tokens=int(usage.get("completion_tokens") or 0),
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        model=as_text(completion.get("model")),
        has_reasoned=failure == OUT_OF_TOKENS or _has_reasoned(message, usage),
        is_from_ollama=completion.get("system_fingerprint") == "fp_ollama",
    )


def describe_failures(title: str, responses: Sequence[Response]) -> str | None:
    """Return a sentence on how many of the responses failed and why, or None if none did."""
    failures = Counter(response.failure for response in responses if response.failure)
    if not failures:
        return None
    description = (
        f"{title} gave no answer to {failures.total():,} of {len(responses):,} questions; most "
        f"often, {failures.most_common(1)[0][0]}."
    )
    if any(response.may_come_later for response in responses):
        description += " The same command tries the failed requests again."
    return description


def _answer_text(message: dict[str, Any]) -> str:
    """Return a message's text without its reasoning, followed by its tool calls."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    calls = []
    for call in message.get("tool_calls") or []:
        name = json.dumps(call["function"]["name"])
        # Some servers send no arguments, or empty text, for a tool that takes none.
        arguments = as_text(call["function"].get("arguments")).strip() or "{}"
        calls.append(f'{{"name": {name}, "arguments": {arguments}}}')
    _, answer = split_reasoning(content)
    return append_hermes_calls(answer.strip(), calls)


def _has_reasoned(message: dict[str, Any], usage: dict[str, Any]) -> bool:
    # Gemini counts its reasoning only in the total.
    itemized = (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
    return bool(
        message.get("reasoning")
        or message.get("reasoning_content")
        or TYPED_REASONING_END in as_text(message.get("content"))
        or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        or (usage.get("total_tokens") or 0) > itemized
    )
