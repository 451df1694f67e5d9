"""Send one request to an OpenAI-compatible server, in a form that this server accepts."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import httpx2
import openai

from trunktune.config import EndpointConfig
from trunktune.contenders.response import (
    OUT_OF_TOKENS,
    Request,
    Response,
    ServerError,
    read_completion,
)
from trunktune.errors import UserError

TOKEN_LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
REASONING_TOKENS = 8192
MAX_CONSECUTIVE_FAILURES = 50


class _Change(Enum):
    """A change to a request, which is made only after the server has rejected it as it was."""

    STRICT_SCHEMA = auto()
    NO_SCHEMA = auto()
    """The system text still has the labels or the schema, and the reply is still checked."""
    NO_TEMPERATURE = auto()
    NEWER_LIMIT_KEY = auto()
    """`max_tokens` is tried first, because Ollama ignores the newer key without an error."""


class ChatClient:
    """It learns what the server needs from its errors, unless `is_verbatim` is set.

    An error that no later request could escape is raised as a `UserError`.
    """

    def __init__(self, title: str, config: EndpointConfig) -> None:
        self.title = title
        self.config = config
        self.is_verbatim = False
        self.has_answered = False
        """Whether some reply has shown that the URL, the key and the model are right."""
        self._changes: set[_Change] = set()
        self._reasoning_tokens = 0
        self._consecutive_failures = 0
        self._last_failure = Response()
        self._quota_error: UserError | None = None

    def send(self, body: Request, token_limit: int) -> Response:
        """Return the response. Unless the body has a token limit, reasoning gets extra room."""
        if self._quota_error:
            raise self._quota_error
        if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
            return self._last_failure
        return self._send_with_room(body, token_limit)

    def _send_with_room(self, body: Request, token_limit: int) -> Response:
        if self.is_verbatim or not body.keys().isdisjoint(TOKEN_LIMIT_KEYS):
            return self._send_adapting(body, token_limit_of(body, token_limit))
        reasoning_tokens = self._reasoning_tokens
        response = self._send_adapting(body, token_limit + reasoning_tokens)
        if response.cut_at and response.has_reasoned and not reasoning_tokens:
            with_room = self._send_adapting(body, token_limit + REASONING_TOKENS)
            if with_room.text or with_room.cut_at:
                self._reasoning_tokens = REASONING_TOKENS
            # A server with a short context rejects the higher limit, which is not worth reporting.
            if self._reasoning_tokens or with_room.may_come_later:
                return with_room
        return response

    def unusable_error(self, cause: str) -> UserError:
        config = self.config
        key_setting = f"the key in {config.api_key_env}" if config.api_key_env else "api_key_env"
        return UserError(
            f"For {self.title}, {config.model} at {config.url} cannot be used: {cause}. Check "
            f"the endpoint's url, its model and {key_setting}."
        )

    def _send_adapting(self, body: Request, token_limit: int) -> Response:
        changes = set(self._changes)
        while True:
            fields = _request_fields(body, token_limit, changes)
            try:
                response = self._post(fields, token_limit)
            except ServerError as error:
                if error.is_out_of_tokens:
                    response = Response(
                        failure=OUT_OF_TOKENS, cut_at=token_limit, has_reasoned=True
                    )
                elif error.is_about_the_prompt:
                    response = Response(failure=self._cause(error))
                elif change := self._change_for(error, fields):
                    changes.add(change)
                    continue
                else:
                    return self._failed_response(error)
            except openai.APIConnectionError as error:
                if not self.has_answered and not isinstance(error, openai.APITimeoutError):
                    raise self.unusable_error(self._cause(error)) from None
                return self._temporary_failure(self._cause(error))
            except (ValueError, LookupError, TypeError, AttributeError):
                return self._temporary_failure("its reply is not a chat completion")
            self._changes |= changes
            self.has_answered = True
            self._consecutive_failures = 0
            return response

    def _post(self, fields: Request, token_limit: int) -> Response:
        client = self._client  # Creating the client is not part of the response's time.
        start = time.perf_counter()
        try:
            raw = client.chat.completions.with_raw_response.create(
                model=self.config.model, messages=fields["messages"], extra_body=fields
            )
        except openai.APIStatusError as error:
            raise ServerError(error.status_code, error.body) from None
        response = read_completion(raw.http_response.json(), token_limit)
        text = self._redact_api_key(response.text)
        return replace(response, text=text, seconds=time.perf_counter() - start)

    def _change_for(self, error: ServerError, sent: Request) -> _Change | None:
        """Return a change to the field that the error names. The config's options stay."""
        if self.is_verbatim or not error.is_rejection:
            return None
        changeable = sent.keys() - self.config.options.keys()
        if "response_format" in changeable:
            if error.mentions("strict") and "strict" not in sent["response_format"]["json_schema"]:
                return _Change.STRICT_SCHEMA
            if error.mentions("response_format", "schema", "grammar", "json mode"):
                return _Change.NO_SCHEMA
        if "temperature" in changeable and error.mentions("temperature"):
            return _Change.NO_TEMPERATURE
        if "max_tokens" in sent and error.mentions("max_completion_tokens"):
            return _Change.NEWER_LIMIT_KEY
        # Gemini rejects a long enum without saying which field it means.
        if "response_format" in changeable and not self.has_answered:
            return _Change.NO_SCHEMA
        return None

    def _failed_response(self, error: ServerError) -> Response:
        """Return the failure, or raise a `UserError` if the other requests would fail too."""
        if error.is_about_the_key:
            # The server's own message is left out, because it may quote a part of the key.
            raise self.unusable_error("it does not accept the key") from None
        cause = self._cause(error)
        if error.is_out_of_quota:
            self._quota_error = UserError(self._quota_message(cause))
            raise self._quota_error from None
        if error.status in (403, 404) and not self.has_answered:
            raise self.unusable_error(cause) from None
        return Response(failure=cause) if error.is_rejection else self._temporary_failure(cause)

    def _quota_message(self, cause: str) -> str:
        return (
            f"For {self.title}, the account at {self.config.url} has no quota left: {cause}. Add "
            "credit or wait for the quota, and repeat the command. The answers so far are cached."
        )

    def _temporary_failure(self, cause: str) -> Response:
        response = Response(failure=cause, may_come_later=True)
        self._last_failure = response
        self._consecutive_failures += 1
        return response

    def _cause(self, error: Exception) -> str:
        return self._redact_api_key(str(error))[:300].rstrip(".")

    def _redact_api_key(self, text: str) -> str:
        # A short key is a placeholder for a server that accepts any, and may be an ordinary word.
        return text if len(self._api_key) < 8 else text.replace(self._api_key, "[the key]")

    @cached_property
    def _api_key(self) -> str:
        variable = self.config.api_key_env
        if variable is None:
            # OPENAI_API_KEY is not a default, or it would go to whichever server the config names.
            return "none"
        key = key_in(variable)
        if key is None:
            raise UserError(
                f"For {self.title}, the environment variable {variable} does not contain an API "
                "key. Set it, or list a ZenML secret that has it under `secrets` in the config."
            )
        return key

    @property
    def _timeout(self) -> httpx2.Timeout:
        return httpx2.Timeout(self.config.timeout)

    @cached_property
    def _client(self) -> openai.OpenAI:
        hooks = {"response": [_forbid_retry_without_quota]}
        return _KeyOnlyClient(
            base_url=self.config.url,
            api_key=self._api_key,
            timeout=self._timeout,
            max_retries=self.config.retries,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks),
        )


class _KeyOnlyClient(openai.OpenAI):
    """The package's own client sends OPENAI_CUSTOM_HEADERS and OpenAI's ids to any server."""

    @property
    def default_headers(self) -> dict[str, Any]:
        json = "application/json"
        return {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}


def key_in(variable: str) -> str | None:
    """Return the environment variable's value, unless it is empty or could not be an API key."""
    key = os.environ.get(variable, "").strip()
    return key if key and key.isascii() and key.isprintable() else None


def token_limit_of(body: Request, default: int) -> int:
    """Return the limit under either of its names, or 0 if the body removes it with a null."""
    limits = [body[name] for name in TOKEN_LIMIT_KEYS if name in body]
    return next(filter(None, limits), 0) if limits else default


def _request_fields(body: Request, token_limit: int, changes: Collection[_Change]) -> Request:
    fields = body | dict.fromkeys(TOKEN_LIMIT_KEYS)
    limit_key = "max_completion_tokens" if _Change.NEWER_LIMIT_KEY in changes else "max_tokens"
    fields[limit_key] = token_limit or None
    if _Change.NO_TEMPERATURE in changes:
        fields["temperature"] = None
    if _Change.NO_SCHEMA in changes:
        fields["response_format"] = None
    elif _Change.STRICT_SCHEMA in changes and (form := fields.get("response_format")):
        fields["response_format"] = form | {"json_schema": form["json_schema"] | {"strict": True}}
    return {name: value for name, value in fields.items() if value is not None}


def _forbid_retry_without_quota(response: httpx2.Response) -> None:
    """Tell the package, through the header that it reads, that this 429 is no rate limit."""
    if response.status_code == 429:
        response.read()
        with suppress(ValueError):
            if ServerError(429, response.json()).is_out_of_quota:
                response.headers["x-should-retry"] = "false"
