"""Work through the lines of a large file on several cores, and get the results in order.

Each worker is a new interpreter that talks through its standard input and output. `multiprocessing`
does not fit: forking is unsafe beside threads or CUDA, spawning runs a user's script again, and
its workers outlive a parent that is killed. These end as soon as their pipes close.
"""

import gc
import logging
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO, TypeVar

from trunktune.runtime.limits import free_memory, usable_cores
from trunktune.runtime.process import quiet_libraries

CHUNK_BYTES = 2**18
FILE_BYTES_PER_WORKER = 2**24
"""A worker that has less to do than this hardly earns the seconds that it takes to start."""
MEMORY_PER_WORKER = 1536 * 2**20
"""This is generous, as a container that runs out of memory may be ended as a whole."""
MAX_WORKERS = 8

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Chunk = list[tuple[int, bytes]]
"""Consecutive lines of a file, each with its index."""


@contextmanager
def map_chunks(task: Callable[[Chunk], Result], path: Path) -> Iterator[Iterator[Result]]:
    """Yield the task's results for the chunks of a file, in order. Only a few are held at a time.

    The task must have no side effects, and both it and its results must be picklable.
    """
    count = count_workers(path.stat().st_size)
    with ExitStack() as stack:
        chunks = _read_chunks(stack.enter_context(path.open("rb")))
        if not count:
            yield map(task, chunks)
            return
        # The workers are ended first, which releases the threads that wait for them.
        threads = stack.enter_context(ThreadPoolExecutor(count))
        workers = [stack.enter_context(_Worker(task)) for _ in range(count)]
        yield _results_in_order(task, chunks, workers, threads)


def count_workers(file_bytes: int) -> int:
    """Return how many workers to start for a file, or 0 to do the work in this process."""
    worthwhile = file_bytes // FILE_BYTES_PER_WORKER
    if worthwhile < 2:
        return 0
    count = min(worthwhile, usable_cores(), free_memory() // MEMORY_PER_WORKER, MAX_WORKERS)
    return count if count > 1 else 0


def _read_chunks(file: BinaryIO) -> Iterator[Chunk]:
    first_index = 0
    while lines := file.readlines(CHUNK_BYTES):
        yield list(enumerate(lines, first_index))
        first_index += len(lines)


class _Worker:
    """A process that runs one task on each chunk that it is sent."""

    def __init__(self, task: Callable[[Chunk], Any]) -> None:
        self._unsent_task: Callable[[Chunk], Any] | None = task
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "_Worker":
        # With -P the worker imports from this process's path only, and not from the current folder.
        command = [sys.executable, "-P", "-m", __name__]
        settings = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        settings |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        with suppress(OSError):  # `run` then fails, and the caller does the work itself.
            self._process = subprocess.Popen(
                command,
                env=os.environ | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            with suppress(BrokenPipeError), self._process:
                pass  # Leaving the block closes the pipes.

    def run(self, chunk: Chunk) -> Any:
        process = self._process
        if not (process and process.stdin and process.stdout):
            raise ChildProcessError("it could not be started")
        if self._unsent_task:
            pickle.dump(self._unsent_task, process.stdin)
            self._unsent_task = None
        pickle.dump(chunk, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)


def _results_in_order(
    task: Callable[[Chunk], Result],
    chunks: Iterator[Chunk],
    workers: list[_Worker],
    threads: ThreadPoolExecutor,
) -> Iterator[Result]:
    idle_workers = SimpleQueue[_Worker]()
    for worker in workers:
        idle_workers.put(worker)

    def run_in_worker(chunk: Chunk) -> Result:
        worker = idle_workers.get()
        try:
            return worker.run(chunk)
        finally:
            idle_workers.put(worker)

    pending = deque[tuple[Chunk, Future[Result]]]()
    while True:
        for chunk in islice(chunks, 4 * len(workers) - len(pending)):
            pending.append((chunk, threads.submit(run_in_worker, chunk)))
        if not pending:
            return
        _, oldest = pending[0]
        if oldest.exception():
            break
        pending.popleft()
        yield oldest.result()

    # A worker ends at any error. If the data caused it, the same error is now raised here.
    yield from (task(chunk) for chunk, _ in pending)
    logger.warning("A worker process failed, so the rest of the data is prepared on one core.")
    yield from map(task, chunks)


def _work() -> None:
    """Read a task, and then answer each chunk with its result, until the input ends."""
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the results.
    quiet_libraries()
    gc.set_threshold(200_000)  # The libraries create many long-lived objects.
    task = pickle.load(sys.stdin.buffer)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump(task(pickle.load(sys.stdin.buffer)), results)
        results.flush()


if __name__ == "__main__":
    _work()
