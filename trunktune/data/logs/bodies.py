"""Tell whose request or response a body is, inside whatever an HTTP client put around it."""

from typing import Any

from trunktune.data.cells import as_text
from trunktune.data.chat_messages import is_message
from trunktune.data.logs import anthropic, openai
from trunktune.data.logs.entry import (
    FAILED,
    FILTERED,
    Json,
    LoggedReply,
    as_count,
    as_object,
    decoded,
    first_filled,
)

_BODY_KEYS = ("body", "json", "data")
_FILTER_CODES = ("content_filter", "content_policy_violation")
_ENVELOPE_KEYS = {"usage", "usageMetadata", "usage_metadata", "status_code", "statusCode"}
_PAYLOAD_KEYS = {"choices", "candidates", "stopReason", "headers"}


def find_request(cell: Any) -> Json | None:
    """Return the body of a chat request, if the cell holds one."""
    wrapper = as_object(cell)
    for body in (wrapper, as_object(first_filled(wrapper, *_BODY_KEYS))):
        if has_messages(body.get("messages")) or _is_responses_request(body):
            return body
    return None


def has_messages(cell: Any) -> bool:
    messages = decoded(cell)
    return isinstance(messages, list) and any(map(is_message, messages))


def find_reply(cell: Any) -> LoggedReply | None:
    """Return the reply in a cell that holds a model's response, even one that is of no use."""
    value = decoded(cell)
    wrapper = as_object(value)
    for candidate in (value, decoded(first_filled(wrapper, *_BODY_KEYS))):
        if chunks := openai.stream_chunks(candidate):
            return openai.read_completion(openai.completion_from(chunks))
        body = as_object(candidate)
        if openai.is_completion(body):
            return openai.read_completion(body)
        if openai.is_response(body):
            return openai.read_response(body)
        if anthropic.is_message(body):
            return anthropic.read_message(body)
    return None


def find_failure(cell: Any) -> LoggedReply | None:
    """Return a failed reply if the cell has an error, or an HTTP status that means one."""
    wrapper = as_object(cell)
    body = as_object(first_filled(wrapper, *_BODY_KEYS))
    error = first_filled(body, "error") or first_filled(wrapper, "error", "exception")
    status = as_count(first_filled(wrapper, "status_code", "statusCode", "status")) or 0
    if not error and status < 400:
        return None
    is_filtered = as_object(error).get("code") in _FILTER_CODES
    return LoggedReply(problem=FILTERED if is_filtered else FAILED)


def is_envelope(cell: Any) -> bool:
    """Return whether a cell holds an API's whole response, even of a kind that is not read."""
    keys = as_object(cell).keys()
    return find_reply(cell) is not None or bool(keys & _ENVELOPE_KEYS and keys & _PAYLOAD_KEYS)


def _is_responses_request(body: Json) -> bool:
    sent = body.get("input")
    model = as_text(body.get("model"))
    is_input = has_messages(sent) or isinstance(sent, str) or "previous_response_id" in body
    return bool(model and sent) and is_input and "embed" not in model and "moderation" not in model
