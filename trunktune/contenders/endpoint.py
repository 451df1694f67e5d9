"""Get an endpoint's responses to many requests: from its cache, or else from the server."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, replace
from functools import partial

from trunktune.config import EndpointConfig
from trunktune.contenders.chat_client import TOKEN_LIMIT_KEYS, ChatClient, token_limit_of
from trunktune.contenders.model_change import has_model_changed
from trunktune.contenders.prompt_truncation import (
    TRUNCATED_PROMPT,
    TruncationCheck,
    has_too_few_tokens,
)
from trunktune.contenders.response import Request, Response
from trunktune.contenders.response_cache import ResponseCache, hash_json
from trunktune.errors import UserError
from trunktune.runtime.progress import progress

logger = logging.getLogger(__name__)

MAX_INITIAL_REJECTIONS = 3
MAX_INITIAL_FAILURES = 8


class Endpoint:
    """Send the requests that `cache`, if there is one, cannot answer. Messages call it `title`."""

    client_type = ChatClient

    def __init__(self, title: str, config: EndpointConfig, cache: ResponseCache | None) -> None:
        self.title = title
        self.config = config
        self.client = self.client_type(title, config)
        self._cache = cache
        self._truncation = TruncationCheck(self.client)
        self._is_announced = False
        self._is_cache_checked = False
        self._has_cache_hits = False
        self._sent_keys: set[str] = set()

    def announce(self, questions: int) -> None:
        """Log one upper bound for all coming calls of `ask`, which then log no counts."""
        self._is_announced = True
        self._log_requests(questions, prefix="up to ")

    def ask(self, requests: Sequence[Request], token_limit: int) -> list[Response]:
        """Return a response to each request. A token limit in the config's options wins."""
        all_bodies = [self._body(request) for request in requests]
        keys = [_cache_key(body) for body in all_bodies]
        bodies = dict(zip(keys, all_bodies, strict=True))
        responses = self._read_cache(bodies, token_limit)
        if self._cache and self._is_stale(responses, bodies, token_limit):
            logger.info(f"Another model now answers for {self.title}, so its cache is dropped.")
            self._cache.clear()
            responses = {}
        self._has_cache_hits |= bool(responses)
        missing = {key: body for key, body in bodies.items() if key not in responses}
        if not self._is_announced:
            self._log_requests(len(missing), cached=len(responses))
        try:
            responses |= self._send_all(missing, token_limit)
        finally:
            if self._cache:
                self._cache.flush()
        return [responses[key] for key in keys]

    def _body(self, request: Request) -> Request:
        return {"temperature": 0} | request | self.config.options

    def _log_requests(self, count: int, prefix: str = "", cached: int = 0) -> None:
        requests_go = "request goes" if count == 1 else "requests go"
        message = (
            f"For {self.title}, {prefix}{count:,} {requests_go} to {self.config.model} at "
            f"{self.config.url}."
        )
        if cached:
            message += f" The cache answers {cached:,} more."
        logger.info(message)

    def _read_cache(self, bodies: Mapping[str, Request], token_limit: int) -> dict[str, Response]:
        """Return the cached answers, except those that a lower token limit truncated."""
        responses = {}
        for key, body in bodies.items():
            fields = self._cache.get(key) if self._cache else None
            if not fields:
                continue
            response = Response(**fields)
            # Earlier releases, which stored no `model`, also cached failures and truncated prompts.
            is_unchecked = "model" not in fields
            if is_unchecked and (response.failure or has_too_few_tokens(body, response)):
                continue
            if not 0 < response.cut_at < token_limit_of(body, token_limit):
                responses[key] = response
        return responses

    def _is_stale(
        self, cached: Mapping[str, Response], bodies: Mapping[str, Request], token_limit: int
    ) -> bool:
        """Check earlier runs' responses against the server, the first time that any is used."""
        earlier = {key: response for key, response in cached.items() if key not in self._sent_keys}
        if self._is_cache_checked or not earlier:
            return False
        self._is_cache_checked = True

        def ask_again(keys: Sequence[str]) -> dict[str, Response]:
            return self._concurrently(lambda key: self._send(bodies[key], token_limit), keys)

        try:
            has_changed = has_model_changed(earlier, ask_again)
        except UserError:  # A request that the cache cannot answer will raise it again.
            has_changed = None
        if has_changed is None:
            logger.info(f"For {self.title}, no answer came to compare with the cached ones.")
        return bool(has_changed)

    def _send_all(self, bodies: Mapping[str, Request], token_limit: int) -> dict[str, Response]:
        """Send requests one at a time until one is answered, and the rest concurrently.

        A wrong setting then costs only a few requests.
        """
        responses: dict[str, Response] = {}
        unsent = iter(bodies)
        send = partial(self._send_and_cache, bodies, token_limit)
        with progress(f"Responses for {self.title}", len(bodies)) as advance:
            for key in unsent:
                responses[key] = send(key)
                advance()
                if self.client.has_answered or self._has_cache_hits:
                    break
                rejections = sum(not response.may_come_later for response in responses.values())
                is_last_try = len(responses) in (MAX_INITIAL_FAILURES, len(bodies))
                if rejections == MAX_INITIAL_REJECTIONS or is_last_try:
                    raise self.client.unusable_error(responses[key].failure)
            return responses | self._concurrently(send, list(unsent), advance)

    def _concurrently(
        self,
        send: Callable[[str], Response],
        keys: Sequence[str],
        advance: Callable[[], object] = lambda: None,
    ) -> dict[str, Response]:
        responses = {}
        pool = ThreadPoolExecutor(self.config.concurrency)
        try:
            futures = {pool.submit(send, key): key for key in keys}
            for future in as_completed(futures):
                responses[futures[future]] = future.result()
                advance()
        finally:
            pool.shutdown(cancel_futures=True)
        return responses

    def _send_and_cache(
        self, bodies: Mapping[str, Request], token_limit: int, key: str
    ) -> Response:
        response = self._send(bodies[key], token_limit)
        if self._cache and not response.failure:
            self._sent_keys.add(key)
            self._cache.add(key, asdict(response))
        return response

    def _send(self, body: Request, token_limit: int) -> Response:
        response = self.client.send(body, token_limit)
        if self._truncation.is_truncated(body, response):
            return replace(response, text="", failure=TRUNCATED_PROMPT, may_come_later=True)
        return response


def _cache_key(body: Request) -> str:
    """Hash a body without its token limit, since a finished answer is the same under any limit."""
    return hash_json({name: value for name, value in body.items() if name not in TOKEN_LIMIT_KEYS})
