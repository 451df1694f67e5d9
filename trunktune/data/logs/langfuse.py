"""Read Langfuse's observations and traces, as its UI, its API and its blob storage export them."""

from dataclasses import replace
from typing import Any

from trunktune.data.cells import LeftOut, as_list, as_text, normalise_column
from trunktune.data.conversation import Row
from trunktune.data.logs import openai
from trunktune.data.logs.bodies import find_reply, has_messages
from trunktune.data.logs.entry import (
    FAILED,
    NO_CHAT,
    REFUSED,
    TRUNCATED,
    Entry,
    Json,
    LoggedReply,
    as_count,
    as_object,
    decoded,
    first_filled,
)

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def is_observation(row: Row) -> bool:
    fields = _fields(row)
    return fields.keys() >= {"traceid", "type", "starttime"}


def is_trace(row: Row) -> bool:
    return _fields(row).keys() >= {"id", "timestamp", "input", "output", "sessionid", "release"}


def is_entry(row: Row) -> bool:
    """Scores are entries too, because every export to blob storage has a folder of them."""
    is_score = _fields(row).keys() >= {"traceid", "observationid", "datatype", "value"}
    return is_score or is_observation(row) or is_trace(row)


def read_entry(row: Row) -> Entry:
    fields = _fields(row)
    is_generation = as_text(fields.get("type")).strip().upper() == "GENERATION"
    request = _request_in(fields.get("input"), is_generation)
    model = as_text(first_filled(fields, "model", "providedmodelname"))
    if request is None or not (is_generation or is_trace(row)) or "embed" in model:
        raise LeftOut(NO_CHAT)
    reply = find_reply(fields.get("output")) or _reply_in(fields)
    return Entry(
        request,
        replace(reply, model=reply.model or model),
        time=first_filled(fields, "starttime", "timestamp"),
        user=as_text(fields.get("userid")),
        request_id=as_text(first_filled(fields, "traceid", "id")),
    )


def _fields(row: Row) -> Json:
    """The UI and the API write `startTime`, and blob storage `start_time`."""
    return {normalise_column(column).replace("_", ""): cell for column, cell in row.items()}


def _request_in(cell: Any, is_generation: bool) -> Json | None:
    value = decoded(cell)
    if has_messages(value):
        return {"messages": value}
    if isinstance(value, dict) and (has_messages(value.get("messages")) or value.get("input")):
        return value
    # A trace's input may be any function's argument, but a generation's text went to the model.
    return {"input": as_text(value)} if value and is_generation else None


def _reply_in(fields: Json) -> LoggedReply:
    output = decoded(fields.get("output"))
    items = [as_object(item) for item in as_list(output)]
    if any(item.get("role") == "assistant" or "call_id" in item for item in items):
        messages = items
    else:
        messages = [{"role": "assistant", "content": as_text(output)}]
    reply = LoggedReply(
        messages,
        prompt_tokens=_tokens(fields, "input", "prompttokens"),
        answer_tokens=_tokens(fields, "output", "completiontokens"),
    )
    # Langfuse keeps no finish reason, so only the count shows that a reply met its limit.
    limit = as_count(first_filled(as_object(fields.get("modelparameters")), *_TOKEN_LIMITS))
    is_at_limit = limit is not None and limit > 1 and (reply.answer_tokens or 0) >= limit
    if as_text(fields.get("level")).strip().upper() == "ERROR":
        reply.problem = FAILED
    elif any(map(openai.has_refusal, messages)):
        reply.problem = REFUSED
    elif is_at_limit or any(message.get("status") == "incomplete" for message in messages):
        reply.problem = TRUNCATED
    return reply


def _tokens(fields: Json, side: str, older_name: str) -> int | None:
    """The details count each token once, as in `input` beside `input_cached_tokens`."""
    details = as_object(fields.get("usagedetails"))
    total = sum(as_count(count) or 0 for kind, count in details.items() if side in kind)
    older = as_object(fields.get("usage")).get(side)
    return total or as_count(older or first_filled(fields, f"{side}usage", older_name))
