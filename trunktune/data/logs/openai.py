"""Read the bodies of OpenAI's chat completions, whole or streamed, and of its Responses API."""

from typing import Any

from trunktune.data.cells import BadRecord, LeftOut, as_list, as_text
from trunktune.data.logs.entry import (
    FAILED,
    FILTERED,
    REFUSED,
    TRUNCATED,
    UNANSWERED,
    Json,
    LoggedReply,
    as_count,
    as_object,
    as_time,
    decoded,
)

PROBLEM_BY_FINISH_REASON = {"length": TRUNCATED, "content_filter": FILTERED, "error": FAILED}


def is_completion(body: Json) -> bool:
    choices = body.get("choices")
    # A quiz has choices too, but they are texts.
    has_message = isinstance(choices, list) and any("message" in as_object(c) for c in choices)
    return has_message or body.get("object") == "chat.completion"


def is_response(body: Json) -> bool:
    return body.get("object") == "response" or (
        isinstance(body.get("output"), list) and as_text(body.get("id")).startswith("resp_")
    )


def read_completion(body: Json) -> LoggedReply:
    """Of several choices, the first is read."""
    choice = as_object(next(iter(as_list(body.get("choices"))), None))
    message = as_object(choice.get("message"))
    problem = PROBLEM_BY_FINISH_REASON.get(as_text(choice.get("finish_reason")))
    usage = as_object(body.get("usage"))
    return LoggedReply(
        messages=[message | {"role": "assistant"}] if message else [],
        problem=REFUSED if has_refusal(message) else problem,
        model=as_text(body.get("model")),
        prompt_tokens=as_count(usage.get("prompt_tokens")),
        answer_tokens=as_count(usage.get("completion_tokens")),
        time=as_time(body.get("created")),
        routing=as_object(body.get("trunktune")),
    )


def read_response(body: Json) -> LoggedReply:
    items = as_list(body.get("output"))
    status = body.get("status") or "completed"
    problem = None
    if body.get("error") or status == "failed":
        problem = FAILED
    elif status == "incomplete":
        reason = as_object(body.get("incomplete_details")).get("reason")
        problem = FILTERED if reason == "content_filter" else TRUNCATED
    elif status != "completed":
        problem = UNANSWERED
    elif any(has_refusal(as_object(item)) for item in items):
        problem = REFUSED
    usage = as_object(body.get("usage"))
    return LoggedReply(
        messages=items,
        problem=problem,
        model=as_text(body.get("model")),
        prompt_tokens=as_count(usage.get("input_tokens")),
        answer_tokens=as_count(usage.get("output_tokens")),
        time=as_time(body.get("created_at")),
    )


def has_refusal(message: Json) -> bool:
    blocks = message.get("content")
    has_block = isinstance(blocks, list) and any(
        as_object(block).get("type") == "refusal" for block in blocks
    )
    return has_block or bool(message.get("refusal"))


def stream_chunks(value: Any) -> list[Json]:
    """Return a chat completion's chunks, if the value is a list of them or their event stream."""
    if isinstance(value, str) and value.startswith("data:"):
        value = [line.removeprefix("data:").strip() for line in value.split("\n")]
    chunks = map(as_object, value if isinstance(value, list) else [])
    return [chunk for chunk in chunks if chunk.get("object") == "chat.completion.chunk"]


def completion_from(chunks: list[Json]) -> Json:
    """Join a stream's chunks. One that breaks off before its finish reason is truncated."""
    completion: Json = {}
    message: Json = {"content": "", "refusal": ""}
    calls: dict[int | None, dict[str, str]] = {}
    finish_reason = "length"
    for chunk in chunks:
        completion |= {key: value for key, value in chunk.items() if value}
        for choice in map(as_object, as_list(chunk.get("choices"))):
            if choice.get("index"):
                continue
            finish_reason = choice.get("finish_reason") or finish_reason
            delta = as_object(choice.get("delta"))
            for key in message:
                message[key] += as_text(delta.get(key))
            for piece in map(as_object, as_list(delta.get("tool_calls"))):
                call = calls.setdefault(as_count(piece.get("index")), {"name": "", "arguments": ""})
                for key in call:
                    call[key] += as_text(as_object(piece.get("function")).get(key))
    message["tool_calls"] = list(calls.values())
    return completion | {"choices": [{"message": message, "finish_reason": finish_reason}]}


def request_messages(body: Json) -> list[Any]:
    """Return a request's `messages`, or else its `input`, after any `instructions`."""
    if (
        body.get("previous_response_id")
        or body.get("conversation")
        or as_object(body.get("prompt"))
    ):
        raise LeftOut("whose earlier turns or stored prompt only the vendor has")
    messages = decoded(body.get("messages"))
    if not messages:
        # An `input` that is text stays text, even if it is JSON.
        sent = body.get("input") or body.get("prompt")
        messages = [{"role": "user", "content": sent}] if isinstance(sent, str) else sent
    if not isinstance(messages, list):
        raise BadRecord("its messages are not a list.")
    if instructions := body.get("instructions"):
        return [{"role": "system", "content": instructions}, *messages]
    return messages


def request_tools(body: Json) -> list[Any]:
    """Return the tools that the model may call. The Responses API does not nest their functions."""
    if body.get("tool_choice") in ("none", {"type": "none"}):  # The second is Anthropic's.
        return []
    return [
        {key: value for key, value in tool.items() if key != "type"}
        for tool in map(as_object, as_list(decoded(body.get("tools") or body.get("functions"))))
    ]
