"""Read the bodies of Anthropic's Messages API."""

from typing import Any

from trunktune.data.cells import as_text
from trunktune.data.logs.entry import REFUSED, TRUNCATED, Json, LoggedReply, as_count, as_object

PROBLEM_BY_STOP_REASON = {
    **dict.fromkeys(["max_tokens", "model_context_window_exceeded", "pause_turn"], TRUNCATED),
    "refusal": REFUSED,
}
# `input_tokens` counts only what follows the last cache breakpoint.
_PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def is_message(body: Json) -> bool:
    return "stop_reason" in body and isinstance(body.get("content"), list)


def read_message(body: Json) -> LoggedReply:
    usage = as_object(body.get("usage"))
    return LoggedReply(
        messages=[{"role": "assistant", "content": body["content"]}] if body["content"] else [],
        problem=PROBLEM_BY_STOP_REASON.get(as_text(body["stop_reason"])),
        model=as_text(body.get("model")),
        prompt_tokens=sum(as_count(usage.get(key)) or 0 for key in _PROMPT_COUNTS) or None,
        answer_tokens=as_count(usage.get("output_tokens")),
    )


def system_messages(request: Json) -> list[Any]:
    """The system prompt stands beside the messages, as a text or as blocks."""
    return [{"role": "system", "content": request["system"]}] if request.get("system") else []


def user_id(request: Json) -> Any:
    return as_object(request.get("metadata")).get("user_id")
