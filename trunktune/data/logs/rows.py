"""Turn an entry into a row of the `api_log` format.

The row has the chat and little else, so that no header, key or address of a log is ever stored.
"""

import hashlib
import json
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from trunktune.config import LogPart
from trunktune.data.cells import as_text, check_value
from trunktune.data.chat_messages import read_messages
from trunktune.data.conversation import Conversation, Message, Row, split_reasoning
from trunktune.data.logs import anthropic, openai
from trunktune.data.logs.entry import UNANSWERED, Entry, as_time, first_filled
from trunktune.data.logs.retries import Attempt
from trunktune.data.tool_calls import read_tools


@dataclass(frozen=True, slots=True)
class LoggedRow:
    row: Row
    attempt: Attempt
    dropped_system: str


def logged_row(entry: Entry, drop: Collection[LogPart]) -> LoggedRow:
    """Raise `BadRecord` if the entry is no chat of text, and `LeftOut` if it is not whole."""
    request, reply = entry.request, entry.reply
    messages = _read([*anthropic.system_messages(request), *openai.request_messages(request)])
    tools = read_tools(openai.request_tools(request))
    user = entry.user or as_text(
        first_filled(request, "user", "safety_identifier") or anthropic.user_id(request)
    )
    sent = json.dumps([user, tools, *map(_as_entry, messages)])

    # The reply continues an assistant's message at the end of the request.
    is_prefilled = len(messages) > 1 and messages[-1].role == "assistant"
    prefill = messages.pop().content if is_prefilled else ""
    pieces = _read(reply.messages) if reply.messages and not reply.problem else []
    answer = split_reasoning("".join(piece.content for piece in pieces))[1]
    calls = [call["function"] for piece in pieces for call in piece.tool_calls]
    problem = reply.problem or (None if answer.strip() or calls else UNANSWERED)

    dropped_system = ""
    if "system" in drop:
        dropped_system = Conversation(messages).system_text
        messages = [message for message in messages if message.role != "system"]
    if "history" in drop and messages and messages[-1].role == "user":
        messages = [*(each for each in messages[:-1] if each.role == "system"), messages[-1]]
    system = messages.pop(0).content if messages and messages[0].role == "system" else ""
    prompt = messages.pop().content if messages and messages[-1].role == "user" else ""

    time = as_time(entry.time) or reply.time
    row: Row = {
        "timestamp": time.isoformat() if time else as_text(entry.time),
        "prompt": prompt,
        "answer": "" if problem else prefill + answer,
        "logged_model": reply.model or ("" if problem else as_text(request.get("model"))),
        "user": user,
    }
    optional = {
        "system": sys.intern(system),  # A long one is then in memory once.
        "history": list(map(_as_entry, messages)),
        "tools": tools,
        "answer_calls": calls,
        "record": entry.record,
        "logged_prompt_tokens": None if problem else reply.prompt_tokens,
        "logged_answer_tokens": None if problem else reply.answer_tokens,
        "train_only": entry.train_only,
        "left_out": problem,
    }
    row |= {column: cell for column, cell in optional.items() if cell}
    check_value(row)
    attempt = Attempt(
        hashlib.blake2b(sent.encode(), digest_size=16).digest(),
        None if entry.is_in_batch else time,  # A batch's requests are all made at once.
        entry.request_id,
        is_usable=not problem,
    )
    return LoggedRow(row, attempt, sys.intern(dropped_system))


def _read(entries: list[Any]) -> list[Message]:
    chat = Conversation()
    read_messages(entries, chat)
    return chat.messages


def _as_entry(message: Message) -> dict[str, Any]:
    extras = {"tool_calls": message.tool_calls, "tool_call_id": message.tool_call_id}
    filled = {key: value for key, value in extras.items() if value}
    return {"role": message.role, "content": message.content} | filled
