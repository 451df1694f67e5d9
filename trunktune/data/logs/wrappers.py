"""Read a log that an application writes itself, with a request and its response on each line.

No two teams name the fields alike, so the bodies are found by what they hold.
"""

from dataclasses import replace

from trunktune.data.cells import LeftOut, as_text, normalise_column
from trunktune.data.conversation import Row
from trunktune.data.logs import anthropic, openai
from trunktune.data.logs.bodies import (
    find_failure,
    find_reply,
    find_request,
    has_messages,
    is_envelope,
)
from trunktune.data.logs.entry import (
    NO_CHAT,
    UNANSWERED,
    Entry,
    Json,
    LoggedReply,
    as_object,
    decoded,
    first_filled,
)

_TIME_KEYS = (
    *("timestamp", "@timestamp", "time", "ts", "datetime", "created_at", "createdat", "created"),
    *("start_time", "starttime", "started_at", "request_created_at", "asctime", "date"),
)
_USER_KEYS = ("user", "user_id", "userid", "customer_id", "end_user")
_ID_KEYS = ("idempotency_key", "request_id", "requestid")


def is_entry(row: Row) -> bool:
    if any(map(find_reply, row.values())):
        return _request_in(row) is not None
    # A table of texts may have a column of JSON too, but hardly a request that names a model.
    request = _request_in(row)
    return request is not None and request is not row and "model" in request


def read_entry(row: Row) -> Entry:
    request = _request_in(row)
    if request is None:
        raise LeftOut(NO_CHAT)
    fields = {normalise_column(column): cell for column, cell in row.items()}
    return Entry(
        request,
        _reply_in(row),
        time=first_filled(fields, *_TIME_KEYS),
        user=as_text(first_filled(fields, *_USER_KEYS)),
        request_id=as_text(first_filled(fields, *_ID_KEYS)),
    )


def _request_in(row: Row) -> Json | None:
    """The request is in a column, or else its fields stand beside the response."""
    if request := next(filter(None, map(find_request, row.values())), None):
        return request
    if has_messages(row.get("messages")):
        # A finished chat with the raw response beside it is ordinary training data.
        is_finished = as_object(decoded(row["messages"])[-1]).get("role") == "assistant"
        return None if is_finished else row
    return row if find_request(row) or isinstance(row.get("prompt") or None, str) else None


def _reply_in(row: Row) -> LoggedReply:
    if reply := next(filter(None, map(find_reply, row.values())), None):
        return reply
    if failure := next(filter(None, map(find_failure, [*row.values(), row])), None):
        return failure
    response = first_filled(row, "response", "completion", "output", "answer")
    if response is None:
        return LoggedReply(problem=UNANSWERED)
    # Only the reply's message or its text was logged, perhaps with the other fields beside it.
    if has_messages([decoded(response)]):
        message = as_object(response)
    elif isinstance(response, str) and not is_envelope(response):
        message = {"content": response}
    else:
        return LoggedReply(problem="whose response is in no known form")
    choice = {"message": message, "finish_reason": row.get("finish_reason")}
    reply = openai.read_completion(row | {"choices": [choice]})
    stop_reason = as_text(row.get("stop_reason"))
    return replace(reply, problem=anthropic.PROBLEM_BY_STOP_REASON.get(stop_reason, reply.problem))
