"""Read LiteLLM's standard logging payloads, and the rows of its table of spend logs."""

from dataclasses import replace

from trunktune.data.cells import LeftOut, as_text
from trunktune.data.conversation import Row
from trunktune.data.logs.bodies import find_reply, find_request, has_messages
from trunktune.data.logs.entry import (
    FAILED,
    NO_CHAT,
    TRUNCATED,
    UNANSWERED,
    Entry,
    LoggedReply,
    as_count,
    as_object,
    decoded,
    first_filled,
)

_CHAT_CALLS = ("completion", "responses", "messages")
_REDACTED = "redacted-by-litellm"
_SHORTENED = "litellm_truncated"


def is_entry(row: Row) -> bool:
    return "call_type" in row and "startTime" in row


def read_entry(row: Row) -> Entry:
    call_type = as_text(row["call_type"]).lower()  # A failed call may have none.
    if call_type and not any(kind in call_type for kind in _CHAT_CALLS):
        raise LeftOut(NO_CHAT)
    # A spend log has the whole request. A payload has the messages apart from the other fields.
    request = find_request(row.get("proxy_server_request"))
    messages = decoded(row.get("messages"))
    if request is None and messages and (has_messages(messages) or isinstance(messages, str)):
        request = as_object(row.get("model_parameters")) | {"input": messages}
    if request is None and row.get("status") == "failure":
        raise LeftOut(FAILED)
    sent = as_text(request and [request.get(key) for key in ("messages", "input")])
    if request is None or _REDACTED in sent:
        raise LeftOut("whose messages LiteLLM did not store (see store_prompts_in_spend_logs)")
    if _SHORTENED in sent:
        raise LeftOut("whose messages LiteLLM shortened (see MAX_STRING_LENGTH_PROMPT_IN_DB)")
    return Entry(
        request,
        _reply_in(row),
        time=row["startTime"],
        user=as_text(row.get("end_user")),
        request_id=as_text(first_filled(row, "trace_id", "request_id")),
    )


def _reply_in(row: Row) -> LoggedReply:
    reply = find_reply(row.get("response")) or LoggedReply(problem=UNANSWERED)
    text = as_text(reply.messages)
    if row.get("status") == "failure":
        reply.problem = FAILED
    elif _REDACTED in text:
        reply.problem = UNANSWERED
    elif _SHORTENED in text:
        reply.problem = TRUNCATED
    return replace(
        reply,
        model=reply.model or as_text(row.get("model")),
        prompt_tokens=reply.prompt_tokens or as_count(row.get("prompt_tokens")),
        answer_tokens=reply.answer_tokens or as_count(row.get("completion_tokens")),
    )
