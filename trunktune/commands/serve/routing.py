"""Decide who answers a question: the model where it is confident, and otherwise the fallback."""

import asyncio
import random
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from trunktune.answers.decoding import Reply
from trunktune.commands.serve.api_errors import ApiError
from trunktune.commands.serve.batching import Batcher, QueueFullError
from trunktune.commands.serve.deployment import Deployment
from trunktune.commands.serve.monitoring import Metrics
from trunktune.contenders.fallback import FALLBACK_SECONDS, Fallback
from trunktune.data.questions import Question
from trunktune.models.cascade import is_confident

MODEL = "model"
MAX_FALLBACK_CALLS = 32
MAX_FALLBACK_WAITING = 1024

_NO_REPLY = Reply("", "unanswerable")


@dataclass(frozen=True)
class Outcome:
    """What became of one question. `fallback_reply` is None unless the fallback was asked."""

    deployment: Deployment
    model_reply: Reply
    is_sampled: bool = False
    fallback_reply: Reply | None = None

    @property
    def is_from_fallback(self) -> bool:
        return self.fallback_reply is not None and self.fallback_reply.ending != "unanswerable"

    @property
    def reply(self) -> Reply:
        return (self.fallback_reply if self.is_from_fallback else None) or self.model_reply

    @property
    def answered_by(self) -> str:
        fallback = self.deployment.fallback
        return fallback.name if fallback and self.is_from_fallback else MODEL

    @property
    def is_doubtful(self) -> bool:
        threshold, reply = self.deployment.threshold, self.model_reply
        if reply.ending == "unanswerable":
            return True
        confidence = reply.confidence if self.deployment.model.spec.calibration else None
        return threshold is not None and not is_confident(confidence, threshold)

    @property
    def error(self) -> ApiError | None:
        """Say why nobody has answered, if nobody has."""
        if self.reply.ending != "unanswerable":
            return None
        code: str | None = None
        problem = "The model's chat template refuses these messages"
        if self.model_reply.prompt_tokens:
            problem, code = "The prompt is too long for the model", "context_length_exceeded"
        if self.fallback_reply:
            return ApiError(502, f"{problem}, and the fallback did not answer.", "messages", code)
        return ApiError(400, f"{problem}.", "messages", code)

    def fields(self) -> dict[str, Any]:
        """Return what a caller is told beside the answer. The confidence is always the model's."""
        of_model = self.deployment.model.output_fields(self.model_reply)
        fields = {"answered_by": self.answered_by, "confidence": of_model.get("confidence")}
        if self.is_from_fallback:
            return fields
        if "field_confidence" in of_model:
            fields["field_confidence"] = of_model["field_confidence"]
        if self.is_doubtful and self.deployment.threshold is not None:
            fields["below_threshold"] = True
        return fields


class Router:
    """`sample` is the share of all questions that go to the fallback whatever their confidence."""

    def __init__(self, batcher: Batcher, sample: float, metrics: Metrics) -> None:
        self._batcher = batcher
        self._sample = sample
        self._metrics = metrics
        self._random = random.Random()  # The global one may be seeded, alike in every replica.
        self._free_calls = asyncio.Semaphore(MAX_FALLBACK_CALLS)
        self._at_fallback = 0
        metrics.waiting.set_function(lambda: batcher.waiting)
        metrics.at_fallback.set_function(lambda: self._at_fallback)

    async def answer(
        self,
        deployment: Deployment,
        questions: Sequence[Question],
        max_new_tokens: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Outcome]:
        """`on_text` gets the model's text as it is written, unless a fallback may replace it."""
        fallback = deployment.fallback
        try:
            replies = await self._batcher.ask(
                deployment.model, questions, max_new_tokens, None if fallback else on_text
            )
        except QueueFullError:
            message = "Too many requests are waiting for the model. Try again shortly."
            raise ApiError(429, message, code="rate_limit_exceeded") from None
        sample = self._sample if fallback else 0
        outcomes = [Outcome(deployment, each, self._random.random() < sample) for each in replies]
        passed_on = [i for i, each in enumerate(outcomes) if each.is_doubtful or each.is_sampled]
        if fallback and passed_on:
            redacted = await deployment.redacting(
                lambda: [_redacted(questions[index], deployment) for index in passed_on]
            )
            asked = (self._ask_fallback(fallback, question) for question in redacted)
            for index, reply in zip(passed_on, await asyncio.gather(*asked), strict=True):
                outcomes[index] = replace(outcomes[index], fallback_reply=reply)
        for outcome in outcomes:
            if not outcome.error:
                self._metrics.count_answer(deployment.version, outcome.fields())
        return outcomes

    async def _ask_fallback(self, fallback: Fallback, question: Question) -> Reply:
        reply = _NO_REPLY
        if self._at_fallback < MAX_FALLBACK_CALLS + MAX_FALLBACK_WAITING:
            self._at_fallback += 1
            try:
                async with asyncio.timeout(FALLBACK_SECONDS):
                    await self._free_calls.acquire()
                    reply = await self._start_call(fallback, question)
            except TimeoutError:
                pass
            finally:
                self._at_fallback -= 1
        if reply.ending == "unanswerable":
            self._metrics.fallback_failures.inc()
        return reply

    def _start_call(self, fallback: Fallback, question: Question) -> asyncio.Future[Reply]:
        """A call cannot be interrupted, so it keeps its place even when nobody waits for it.

        It has a daemon thread, because a pool's threads would keep a stopped server alive.
        """
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Reply] = loop.create_future()

        def finish(reply: Reply) -> None:
            self._free_calls.release()
            if not future.done():
                future.set_result(reply)

        def call() -> None:
            reply = fallback.ask(question)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finish, reply)

        threading.Thread(target=call, name="fallback", daemon=True).start()
        return future


def _redacted(question: Question, deployment: Deployment) -> Question:
    return replace(question, conversation=deployment.redactor.prompts_in(question.conversation))
