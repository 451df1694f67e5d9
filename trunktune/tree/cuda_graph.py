"""Record a function's GPU work once as a CUDA graph, and repeat it without Python.

A replay launches the same kernels on the same addresses. So the function must read its inputs from
tensors that the caller keeps and overwrites in place, and every Python value that it reads is
frozen. It must not wait for the device, nor copy from the host.
"""

import gc
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)
_live_pool_ids: "weakref.WeakKeyDictionary[GraphPool, tuple[int, int]]" = (
    weakref.WeakKeyDictionary()
)


class GraphPool:
    """Captures graphs that share their working memory, and that are freed together.

    A replay may overwrite what any of the pool's graphs has returned, so use or copy that first.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._graphs: list[torch.cuda.CUDAGraph] = []
        if device.type == "cuda":
            # Freeing a graph may free the cuBLAS workspace of its stream, which the stream's other
            # graphs still write to. So no two pools have the same stream at the same time.
            idle = _idle_streams[device]
            self._stream = idle.pop() if idle else torch.cuda.Stream(device)
            weakref.finalize(self, idle.append, self._stream)

    def capture(self, function: Callable[[], Result], warmups: int = 1) -> Callable[[], Result]:
        """Return a function that repeats the work of `function`, and refills the same result.

        First `function` really runs `warmups` times, to compile and load its kernels. The call that
        is recorded computes nothing. After an error, which means that the function cannot be
        captured, stop capturing with this pool. On a CPU, `function` is returned without a call.
        """
        if self.device.type != "cuda":
            return function
        caller_stream = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(caller_stream)
        try:
            # This also restores the caller's stream, which a failed `torch.cuda.graph` does not.
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                for _ in range(warmups):
                    function()
                graph, result = self._record(function)
        finally:
            caller_stream.wait_stream(self._stream)
        _live_pool_ids[self] = graph.pool()
        return partial(self._replay, graph, result)

    def _record(self, function: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
        memory = self._graphs[0].pool() if self._graphs else None
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        # Other threads, such as NCCL's watchdog, may go on calling CUDA.
        recording = torch.cuda.graph(graph, memory, self._stream, capture_error_mode="thread_local")
        try:
            with recording, _guarded_capture():
                return graph, function()
        except Exception:
            self._release_random_generator()
            raise

    def _release_random_generator(self) -> None:
        """After a broken capture, torch refuses random draws until another capture has ended."""
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        recording = torch.cuda.graph(graph, None, self._stream, capture_error_mode="thread_local")
        with suppress(RuntimeError), recording:
            torch.zeros(1, device=self.device)

    def _replay(self, graph: torch.cuda.CUDAGraph, result: Result) -> Result:
        """This is a method, so that whoever can replay one graph keeps the whole pool alive."""
        graph.replay()
        return result


def idle_graph_bytes(device: torch.device) -> int:
    """Return the memory that holds no tensor, but that only the graphs' replays may use.

    A pool that has been freed does not count, as the allocator takes its memory back on demand.
    """
    pool_ids = set(_live_pool_ids.values())
    if not pool_ids:
        return 0
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == device.index and segment["segment_pool_id"] in pool_ids
    )


def is_capturing(tensor: Tensor) -> bool:
    """Return whether work on this tensor is being recorded, so that its values cannot be read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


@contextmanager
def _guarded_capture() -> Iterator[None]:
    """Keep out of a capture what would break it, or would make its replays wrong."""
    collects_garbage = gc.isenabled()
    sync_mode = torch.cuda.get_sync_debug_mode()
    gc.disable()  # Freeing an old graph is not allowed during a capture.
    torch.clear_autocast_cache()  # A replay would miss the changes of a weight with a cached cast.
    with warnings.catch_warnings(action="ignore"):  # torch warns that this mode is a prototype.
        # A wait then fails in torch, before it reaches CUDA, and the capture can end in order.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(sync_mode)
        torch.clear_autocast_cache()  # These casts were only recorded, and hold no values yet.
        if collects_garbage:
            gc.enable()
