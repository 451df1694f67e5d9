"""Write an answer as OpenAI's chat completion, whole or as a stream of events."""

import asyncio
import json
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trunktune.commands.serve.api_errors import ApiError
from trunktune.commands.serve.routing import Outcome
from trunktune.data.cells import as_text

Json = dict[str, Any]
OnText = Callable[[str], None]


def new_heading(model_name: str) -> Json:
    """Return the fields that a completion shares with each of its chunks."""
    identifier = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": identifier, "created": int(time.time()), "model": model_name}


def completion_of(
    outcome: Outcome, heading: Json, stops: Sequence[str] = (), max_calls: int | None = None
) -> Json:
    reply = outcome.reply
    calls = reply.calls[:max_calls]
    whole = reply.content if calls else reply.text
    content = whole[: _first_stop(whole, stops)]
    extension = {"version": outcome.deployment.version} | outcome.fields()
    finish_reason = "length" if reply.ending == "token_limit" else "stop"
    if content != whole:
        calls = ()
        finish_reason = "stop"
        extension["confidence"] = None  # It was about the whole answer.
        extension.pop("field_confidence", None)
    message: Json = {"role": "assistant", "content": content, "refusal": None}
    if calls:
        message |= {"content": content or None, "tool_calls": list(map(_tool_call, calls))}
        finish_reason = "tool_calls" if finish_reason == "stop" else finish_reason
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.tokens,
        "total_tokens": reply.prompt_tokens + reply.tokens,
    }
    fields = {"choices": [choice], "usage": usage, "trunktune": extension}
    return heading | {"object": "chat.completion"} | fields


class CompletionStream(Response):
    """It begins with the first piece of text, so that an earlier error still gets its status.

    `complete` returns the whole completion, and may first hand over the start of its content.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        complete: Callable[[OnText], Awaitable[Json]],
        heading: Json,
        stops: Sequence[str],
        includes_usage: bool,
    ) -> None:
        super().__init__(headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
        del self.headers["Content-Length"]
        self._complete = complete
        self._heading = heading | {"object": "chat.completion.chunk"}
        self._stops = stops
        self._includes_usage = includes_usage
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        answering = asyncio.ensure_future(self._complete(pieces.put_nowait))
        answering.add_done_callback(lambda _: pieces.put_nowait(None))
        text = ""
        sent = 0
        try:
            while (piece := await pieces.get()) is not None:
                text += piece
                settled = _settled_length(text, self._stops)
                if settled > sent:
                    await self._send(send, self._chunk({"content": text[sent:settled]}))
                    sent = settled
        finally:
            answering.cancel()
        await self._send(send, self._last_events(answering.result(), text[:sent]), is_last=True)

    def _last_events(self, completion: Json, sent: str) -> bytes:
        (choice,) = completion["choices"]
        message = choice["message"]
        content = message["content"] or ""
        rest = content[len(sent) :]
        if not content.startswith(sent):
            rest = ""  # The token limit may have broken a character, and with it those before it.
            if choice["finish_reason"] != "length":
                raise ApiError(
                    500,
                    "The streamed text turned out not to be the answer, as happens when reasoning "
                    "has no opening marker. Ask again without `stream`.",
                )
        events = self._chunk({"content": rest}) if rest else b""
        for index, call in enumerate(message.get("tool_calls", [])):
            events += self._chunk({"tool_calls": [{"index": index} | call]})
        extension = {"trunktune": completion["trunktune"]}
        events += self._chunk({}, choice["finish_reason"], extension)
        if self._includes_usage:
            usage = {"choices": [], "usage": completion["usage"]}
            events += event(self._heading | usage | extension)
        return events + b"data: [DONE]\n\n"

    def _chunk(
        self, delta: Json, finish_reason: str | None = None, more: Json | None = None
    ) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        usage = {"usage": None} if self._includes_usage else {}
        return event(self._heading | {"choices": [choice]} | usage | (more or {}))

    async def _send(self, send: Send, events: bytes, is_last: bool = False) -> None:
        if not self._has_begun:
            self._has_begun = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            events = self._chunk({"role": "assistant", "content": ""}) + events
        await send({"type": "http.response.body", "body": events, "more_body": not is_last})


def event(value: Json) -> bytes:
    # It is ASCII, because some clients would split a line at Unicode's own line breaks.
    return f"data: {json.dumps(value)}\n\n".encode()


def _first_stop(text: str, stops: Sequence[str]) -> int:
    return min((text.index(stop) for stop in stops if stop in text), default=len(text))


def _settled_length(text: str, stops: Sequence[str]) -> int:
    """Return how much of an unfinished text is certain to be before the first stop sequence."""
    may_begin_one = max(map(len, stops), default=1) - 1
    return min(_first_stop(text, stops), len(text) - may_begin_one)


def _tool_call(call: Json) -> Json:
    function = {"name": call["name"], "arguments": as_text(call["arguments"])}
    # Mistral's template takes a call back only with an id of nine letters and digits.
    return {"id": f"c{secrets.token_hex(4)}", "type": "function", "function": function}
