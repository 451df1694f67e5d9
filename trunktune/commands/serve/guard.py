"""The middleware around every route: who may ask, how much, and what happens when it goes wrong."""

import asyncio
import hashlib
import hmac
import ipaddress
import logging
import math
import time
import traceback
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunktune.commands.serve.api_errors import ApiError
from trunktune.commands.serve.completions import event
from trunktune.commands.serve.monitoring import Metrics
from trunktune.data.cells import MAX_NESTING

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 2**20
BODY_SECONDS = 30.0
CALLER_LEFT = 499


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts, as whoever owns a name decides where it leads."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """A route finds its body, as it was sent, in `request.state.body`."""

    def __init__(self, app: ASGIApp, key: str | None, metrics: Metrics) -> None:
        self._app = app
        self._key_digest = _digest(key) if key else None
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        response = _TrackedResponse(send)
        try:
            headers = Headers(scope=scope)
            self._check_caller(headers, scope["path"])
            if scope["method"] == "POST":
                await self._answer_post(scope, headers, receive, response)
            else:
                await self._app(scope, receive, response.send)
        except ClientDisconnect:
            response.status = CALLER_LEFT
        except ApiError as error:
            await response.fail(error, scope, receive)
        except Exception as error:
            # An exception's message may quote the prompt.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error(f"A request failed with {type(error).__name__}, at:\n{frames}")
            failure = ApiError(500, "The server failed to answer. Its own output says where.")
            await response.fail(failure, scope, receive)
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.count_request(route, response.status, time.perf_counter() - started)

    def _check_caller(self, headers: Headers, path: str) -> None:
        if self._key_digest is None:
            # A web page can point its own name at this machine, but cannot change the Host header.
            if not is_loopback(_host_name(headers.get("host", "localhost"))):
                raise ApiError(
                    403,
                    "Without serving.api_key_env, the server must be addressed as localhost or "
                    "127.0.0.1.",
                )
        elif path != "/health":
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(_digest(key.strip()), self._key_digest)
            if not (is_right and scheme.lower() == "bearer"):
                message = "Send the server's key in the header `Authorization: Bearer KEY`."
                raise ApiError(401, message, code="invalid_api_key")

    async def _answer_post(
        self, scope: Scope, headers: Headers, receive: Receive, response: "_TrackedResponse"
    ) -> None:
        """Run the route until it has answered, or until its caller leaves."""
        body = await _read_body(headers, receive)
        if body:
            scope.setdefault("state", {})["body"] = _parse_body(body, headers)
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": body})
        answering = asyncio.ensure_future(self._app(scope, unread.get, response.send))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not (answering.done() or response.is_complete):
                raise ClientDisconnect
            await answering
        finally:
            answering.cancel()
            leaving.cancel()


class _TrackedResponse:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.status = 0
        self.is_complete = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
        else:
            self.is_complete = not message.get("more_body")
        await self._send(message)

    async def fail(self, error: ApiError, scope: Scope, receive: Receive) -> None:
        if not self.status:
            await error.response()(scope, receive, self.send)
        elif not self.is_complete:  # A stream ends with the error as its last event.
            self.status = error.status
            await self.send({"type": "http.response.body", "body": event(error.body)})


def _digest(key: str) -> bytes:
    """Digests are compared, so that the time does not tell even the key's length."""
    return hashlib.sha256(key.encode()).digest()


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


async def _read_body(headers: Headers, receive: Receive) -> bytes:
    body = bytearray()
    declared = int(headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while max(declared, len(body)) <= MAX_BODY_BYTES:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message.get("body", b"")
                if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
                    return bytes(body)
    except TimeoutError:
        raise ApiError(408, f"The body did not arrive within {BODY_SECONDS:g} seconds.") from None
    raise ApiError(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.")


def _parse_body(body: bytes, headers: Headers) -> Any:
    # A web page may send a form or plain text anywhere, but JSON only where the server allows it.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "Send the header `Content-Type: application/json`.")
    try:  # Unlike `json`, this refuses half a Unicode character.
        value = from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings=False)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.") from None
    level = [value]
    for _ in range(MAX_NESTING):
        if any(isinstance(item, float) and not math.isfinite(item) for item in level):
            raise ApiError(400, "The body is not valid JSON: it has a number that is not finite.")
        nested = [item for item in level if isinstance(item, dict | list)]
        level = [each for item in nested for each in _values_of(item)]
        if not level:
            return value
    raise ApiError(400, f"The body is nested more than {MAX_NESTING} levels deep.")


def _values_of(item: dict[str, Any] | list[Any]) -> Any:
    return item.values() if isinstance(item, dict) else item
