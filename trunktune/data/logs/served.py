"""Decide what may be learnt from a request that our own server answered."""

from dataclasses import replace

from trunktune.data.cells import as_text
from trunktune.data.logs.entry import Entry, Json, LoggedReply

OWN_ANSWER = "whose answer is the served model's own, and has no correction"
_OWN_NAME = "model"


def with_routing(entry: Entry, logged: Json) -> Entry:
    """`logged` is the `trunktune` field of `serving.log`. Other logs have only the reply's part."""
    routing = entry.reply.routing | logged
    if "answered_by" not in routing:
        return entry
    reply = replace(entry.reply, model=as_text(routing["answered_by"]))
    if reply.model == _OWN_NAME:
        reply = LoggedReply(problem=OWN_ANSWER, time=reply.time)
    has_calls = any(message.get("tool_calls") for message in reply.messages)
    # The caller's `stop` may have shortened the answer in the response.
    if routing.get("fallback_answer") is not None and not has_calls:
        message = {"role": "assistant", "content": routing["fallback_answer"]}
        reply = replace(reply, messages=[message], problem=None)
    is_sampled = bool(routing.get("sampled"))
    return replace(entry, reply=reply, train_only=not is_sampled, record=routing.get("record"))
