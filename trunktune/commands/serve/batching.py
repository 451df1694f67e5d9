"""Answer concurrent requests in batches, on one thread that does all the work on the models.

The questions that wait when a batch begins are merged into one token tree, so their common prefix
is read once. Each answer is handed over as soon as it ends.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from trunktune.answers.decoding import Reply
from trunktune.contenders.model import Model
from trunktune.data.questions import Question
from trunktune.tree.decoding import Guide, Trace
from trunktune.tree.merge import Ids
from trunktune.tree.padded_generation import rotation_depends_on_length

MAX_WAITING = 1024
MAX_BATCH = 64
MIN_SECONDS_BEFORE_RESTART = 0.5
WRITING_PER_READING = 4
"""A batch takes in newcomers only after it has written for this many times as long as it read."""
ROWS_PER_STRAGGLER = 8
"""Or it does so once only one of this many rows is left, as those few are cheap to read again."""
MAX_HELD_CHARACTERS = 24


class QueueFullError(Exception):
    """The request would make more than `MAX_WAITING` questions wait."""


@dataclass(eq=False)
class _Job:
    """One question on its way to an answer. The fields from `prompt` on are the thread's own."""

    model: Model
    question: Question
    max_new_tokens: int
    future: asyncio.Future[Reply]
    on_text: Callable[[str], None] | None
    is_over: bool = False
    prompt: Ids = field(default_factory=lambda: np.empty(0, np.int32))
    guide: Guide | None = None
    trace: Trace = field(default_factory=Trace)
    written: list[int] = field(default_factory=list)
    streamed: str = ""

    def start(self) -> None:
        self.prompt = self.model.prompt_for(self.question)
        self.guide = next(iter(self.model.decoder.guides(1)), None)
        self.max_new_tokens = self.model.decoder.token_limit(self.max_new_tokens)

    def finish(self) -> None:
        reply = self.model.read_reply(self.question, self.prompt, self.written, self.guide)
        self._settle(self.future.set_result, self.model.calibrated(reply, self.trace))

    def fail(self, error: Exception) -> None:
        self._settle(self.future.set_exception, error)

    def stream(self) -> None:
        """Pass on the text that no later token can change. With tools, any text may be a call."""
        if not self.on_text or self.guide or self.question.conversation.tools:
            return
        parsed = self.model.prompter.parse(self.prompt, self.written)
        # While a character lacks bytes, SentencePiece decodes the whole run of bytes as broken.
        text = parsed.content.rstrip("\N{REPLACEMENT CHARACTER}")
        # The last word may be the start of a marker.
        text = text[: max(text.rfind(" "), text.rfind("\n"), len(text) - MAX_HELD_CHARACTERS, 0)]
        text = text.rstrip()
        is_plain = not (parsed.calls or parsed.has_malformed_call)
        if is_plain and len(text) > len(self.streamed) and text.startswith(self.streamed):
            self._on_loop(partial(self.on_text, text[len(self.streamed) :]))
            self.streamed = text

    def _settle(self, setter: Callable[..., None], outcome: Reply | Exception) -> None:
        self.is_over = True
        self._on_loop(partial(setter, outcome))

    def _on_loop(self, action: Callable[[], None]) -> None:
        def act_unless_cancelled() -> None:
            if not self.future.done():
                action()

        with suppress(RuntimeError):  # The loop has closed, so nobody waits for the answer.
            self.future.get_loop().call_soon_threadsafe(act_unless_cancelled)


class _Batch:
    """Jobs of one model that decode together, until all have ended or others can join them.

    Rows cannot join a running batch. So where answers are long, the batch stops, and its unfinished
    jobs go on in the next one, which reads what they have written as part of their prompts.
    """

    def __init__(self, jobs: list[_Job], has_newcomers: Callable[[], bool]) -> None:
        self.jobs = jobs
        self.model = jobs[0].model
        self._has_newcomers = has_newcomers
        self._unread = set(jobs)
        self._started = time.monotonic()
        self._restart_time: float | None = None
        self._is_stopped = False

    def run(self) -> None:
        model, jobs = self.model, self.jobs
        prompts = [np.concatenate([job.prompt, np.array(job.written, np.int32)]) for job in jobs]
        limit = max(job.max_new_tokens - len(job.written) for job in jobs)
        guides = [job.guide for job in jobs if job.guide]
        traces = [job.trace for job in jobs if model.answer_type.has_confidence]
        watchers = [partial(self._after_step, job) for job in jobs]
        model.generate_ids(prompts, limit, None, guides, traces, watchers)
        for job in self._unread:  # Its prompt is empty, or fills the model's context.
            job.finish()

    def _after_step(self, job: _Job, tokens: list[int], has_ended: bool) -> bool:
        """Take the job's new tokens, and return whether its row should stop."""
        job.written += tokens
        if job in self._unread:
            self._note_as_read(job)
        if has_ended or len(job.written) >= job.max_new_tokens:
            job.finish()
        if job.is_over:
            return True
        job.stream()
        self._is_stopped = self._is_stopped or self._should_restart()
        return self._is_stopped

    def _should_restart(self) -> bool:
        if self._restart_time is None:
            return False
        left = sum(not job.is_over for job in self.jobs)
        is_cheap = left * ROWS_PER_STRAGGLER <= len(self.jobs)
        is_due = left < MAX_BATCH and time.monotonic() > self._restart_time
        return (is_cheap or is_due) and self._has_newcomers()

    def _note_as_read(self, job: _Job) -> None:
        self._unread.remove(job)
        if not self._unread and not rotation_depends_on_length(self.model.network):
            now = time.monotonic()
            writing = WRITING_PER_READING * (now - self._started)
            self._restart_time = now + max(writing, MIN_SECONDS_BEFORE_RESTART)


class Batcher:
    """A queue of questions, which may be for several models while a new version takes over."""

    def __init__(self) -> None:
        self._queue: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="batcher", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    async def ask(
        self,
        model: Model,
        questions: Sequence[Question],
        max_new_tokens: int | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Reply]:
        """Return the replies. Cancelling the task takes the questions out of queue and batch.

        `on_text` gets the start of a free text's `content`, piece by piece, as it is written.
        """
        limit = min(max_new_tokens or model.token_limit, model.token_limit)
        loop = asyncio.get_running_loop()
        jobs = [_Job(model, each, limit, loop.create_future(), on_text) for each in questions]
        with self._changed:
            if len(self._queue) + len(jobs) > MAX_WAITING:
                raise QueueFullError
            self._queue += jobs
            self._changed.notify()
        try:
            return await asyncio.gather(*(job.future for job in jobs))
        except BaseException:
            with self._changed:
                for job in jobs:
                    job.is_over = True
                self._queue = deque(job for job in self._queue if not job.is_over)
            raise

    def close(self) -> None:
        """Answer the questions that still wait, and end the thread."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while self._wait_for_jobs():
            # No job outlives this call, so that a replaced model's weights are freed.
            self._answer(self._take_jobs())

    def _wait_for_jobs(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            return bool(self._queue)

    def _take_jobs(self) -> list[_Job]:
        jobs: list[_Job] = []
        with self._changed:
            while self._queue and len(jobs) < MAX_BATCH:
                if jobs and self._queue[0].model is not jobs[0].model:
                    break
                jobs.append(self._queue.popleft())
        return jobs

    def _answer(self, jobs: list[_Job]) -> None:
        for job in jobs:
            try:
                if not job.written:
                    job.start()
            except Exception as error:  # One bad question must not fail the others.
                job.fail(error)
        jobs = [job for job in jobs if not job.is_over]
        try:
            if jobs:
                _Batch(jobs, partial(self._is_next, jobs[0].model)).run()
        except Exception as error:  # The callers report it, and the server goes on.
            for job in jobs:
                job.fail(error)
        with self._changed:
            self._queue.extendleft(job for job in reversed(jobs) if not job.is_over)

    def _is_next(self, model: Model) -> bool:
        with self._changed:
            return bool(self._queue) and self._queue[0].model is model
