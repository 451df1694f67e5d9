"""Ask a cascade's fallback one question at a time, as the evaluation did, for a server."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import NoReturn

import httpx2

from trunktune.answers import answer_type_for
from trunktune.answers.decoding import Reply
from trunktune.config import Config, EndpointConfig
from trunktune.contenders.chat_client import ChatClient
from trunktune.contenders.endpoint import Endpoint
from trunktune.contenders.prompted import FindExamples, PromptedCompleter
from trunktune.contenders.remote import RemoteCompleter
from trunktune.contenders.response import Request, Response, ServerError
from trunktune.data.questions import Item, Question
from trunktune.errors import UserError
from trunktune.models.cascade import Cascade, CascadeManifest

logger = logging.getLogger(__name__)

KEY_VARIABLE = "TRUNKTUNE_FALLBACK_KEY"
"""Without a config the key is in this variable, as a folder must not choose which one is sent."""
FALLBACK_SECONDS = 60.0
"""No caller waits for longer, so a call that does is a failure."""
FAILURES_FOR_AN_OUTAGE = 3
SECONDS_BETWEEN_PROBES = 1.0
SECONDS_BEFORE_RETRY = 0.1
MAX_CONNECT_SECONDS = 5.0


class Fallback:
    """The config, if there is one, says only how to reach it. The cascade says what is sent.

    Making one raises a `UserError` if the config lacks that rival, or the environment its key.
    """

    def __init__(self, cascade: Cascade, config: Config | None) -> None:
        stored = cascade.manifest
        self.name = stored.fallback
        self._token_limit = stored.token_limit
        self._answer_type = answer_type_for(stored.form)
        address = _configured_endpoint(stored, config) if config else _stored_endpoint(stored)
        endpoint = _LiveEndpoint(f"the fallback {self.name}", address, None)
        self._completer = PromptedCompleter(
            _QuietCompleter(endpoint, self._answer_type, stored.output_pattern),
            self._answer_type,
            stored.rival.system,
            stored.default_system,
            _example_finder(cascade),
        )

    def ask(self, question: Question) -> Reply:
        """Return its answer, or an unanswerable reply after any failure. Threads may share it."""
        try:
            (reply,) = self._completer.complete([Item("", "", [question])], self._token_limit)
            text = self._answer_type.normalize(reply.text)
            # An endpoint may ignore the schema that it is sent, but callers rely on it.
            if reply.ending != "unanswerable" and self._answer_type.is_valid(text):
                return replace(reply, text=text)
        except Exception as error:  # The caller has the model's answer, which is better than none.
            logger.debug(f"Asking the fallback {self.name} raised {type(error).__name__}.")
        return Reply("", "unanswerable")


def _stored_endpoint(stored: CascadeManifest) -> EndpointConfig:
    endpoint = stored.rival.endpoint
    assert endpoint
    has_key = bool(os.environ.get(KEY_VARIABLE, "").strip())
    if stored.needs_key and not has_key:
        logger.warning(
            f"The fallback {stored.fallback} was evaluated with an API key, and now has none. To "
            f"send one to {endpoint.url}, set {KEY_VARIABLE}."
        )
    return endpoint.model_copy(update={"api_key_env": KEY_VARIABLE if has_key else None})


def _configured_endpoint(stored: CascadeManifest, config: Config) -> EndpointConfig:
    name = stored.fallback
    rival = config.evaluation.rivals.get(name)
    if rival is None or rival.endpoint is None:
        raise UserError(
            f"This version falls back on the rival {name}, but the config has no "
            f"evaluation.rivals.{name}.endpoint. Add it, to say where that rival is today."
        )
    if config.serving.fallback not in (None, name):
        logger.warning(
            f"This version was evaluated with the fallback {name}, so that is asked, and not "
            f"{config.serving.fallback}. Run the config again to evaluate the new one."
        )
    evaluated = stored.rival.endpoint
    assert evaluated
    system = config.prompt.system if rival.system is None else rival.system
    evaluated_system = stored.default_system if stored.rival.system is None else stored.rival.system
    differences = {
        f"model ({rival.endpoint.model}, not {evaluated.model})": (
            rival.endpoint.model != evaluated.model
        ),
        "system text": system != evaluated_system,
        "options": rival.endpoint.options != evaluated.options,
        "shots": (rival.shots or 0) != (stored.rival.shots or 0),
    }
    if changed := [what for what, differs in differences.items() if differs]:
        logger.warning(
            f"The config's rival {name} differs from the evaluated one in its "
            f"{' and '.join(changed)}. The threshold holds only for the evaluated one, so that is "
            "asked. Run the config again to evaluate the new one."
        )
    reaching = rival.endpoint.model_dump(include={"url", "api_key_env", "timeout", "retries"})
    return evaluated.model_copy(update=reaching)


def _example_finder(cascade: Cascade) -> FindExamples | None:
    stored = cascade.manifest
    if not stored.rival.shots:
        return None
    # Only a fallback with shots should wait for scikit-learn.
    from trunktune.contenders.training_examples import ExampleSearch  # noqa: PLC0415

    search = ExampleSearch(cascade.examples(), stored.searches_system_text)
    search.nearest(search.training[:1], 1)  # This builds the index before any threads share it.
    return partial(search.nearest, count=stored.rival.shots)


class _NoReplyError(Exception):
    """The endpoint did not reply, or replied with an error that is not about the request."""


class _LiveClient(ChatClient):
    """A client that never gives up for good, and keeps no caller waiting for a dead endpoint.

    A few failures in a row are an outage. One request at a time then probes the endpoint, with a
    pause between two, and all others fail at once.
    """

    def __init__(self, title: str, config: EndpointConfig) -> None:
        # The package's own retries wait for up to a minute, and repeat a request that timed out.
        limits = {"retries": 0, "timeout": min(config.timeout, FALLBACK_SECONDS)}
        super().__init__(title, config.model_copy(update=limits))
        self._may_retry = config.retries > 0
        self._lock = Lock()
        self._failures = 0
        self._next_probe = 0.0
        self._is_probing = False
        _ = self._client.chat.completions  # A missing key shows now, and no caller waits for this.

    def send(self, body: Request, token_limit: int) -> Response:
        with self._lock:
            is_probe = self._failures >= FAILURES_FOR_AN_OUTAGE
            if is_probe and (self._is_probing or time.monotonic() < self._next_probe):
                return Response(failure="it is down", may_come_later=True)
            self._is_probing |= is_probe
        try:
            response = self._send_or_retry(body, token_limit, self._may_retry and not is_probe)
        except (_NoReplyError, UserError) as error:
            self._count_failure(error)
            return Response(failure=str(error), may_come_later=True)
        else:
            self._count_success()
            return response
        finally:
            if is_probe:
                self._is_probing = False

    def _send_or_retry(self, body: Request, token_limit: int, may_retry: bool) -> Response:
        started = time.monotonic()
        try:
            return self._send_with_room(body, token_limit)
        except _NoReplyError:
            has_timed_out = time.monotonic() - started >= self._connect_seconds
            if has_timed_out or not may_retry:
                raise
        time.sleep(SECONDS_BEFORE_RETRY)
        return self._send_with_room(body, token_limit)

    def _count_failure(self, error: Exception) -> None:
        with self._lock:
            self._failures += 1
            self._next_probe = time.monotonic() + SECONDS_BETWEEN_PROBES
            if self._failures == FAILURES_FOR_AN_OUTAGE:
                logger.warning(f"The model answers alone until {self.title} is back. {error}")

    def _count_success(self) -> None:
        with self._lock:
            if self._failures >= FAILURES_FOR_AN_OUTAGE:
                logger.warning(f"The outage of {self.title} is over.")
            self._failures = 0

    def _temporary_failure(self, cause: str) -> NoReturn:
        raise _NoReplyError(f"Its last error: {cause}.")

    def _cause(self, error: Exception) -> str:
        """Leave out the endpoint's own message, as it may quote the prompt and would be logged."""
        return f"status {error.status}" if isinstance(error, ServerError) else super()._cause(error)

    def _quota_message(self, cause: str) -> str:
        return f"The account at {self.config.url} has no quota left: {cause}."

    @property
    def _connect_seconds(self) -> float:
        return min(self.config.timeout, MAX_CONNECT_SECONDS)

    @property
    def _timeout(self) -> httpx2.Timeout:
        return httpx2.Timeout(self.config.timeout, connect=self._connect_seconds)


class _LiveEndpoint(Endpoint):
    """An endpoint that sends each request at once, without a cache or a progress bar."""

    client_type = _LiveClient

    def ask(self, requests: Sequence[Request], token_limit: int) -> list[Response]:
        return [self._send(self._body(request), token_limit) for request in requests]


class _QuietCompleter(RemoteCompleter):
    def _report_failures(self, responses: Sequence[Response]) -> None:
        """The client logs an outage once, and a single failure is not worth a line."""
