"""Watch the static decoder's CUDA graphs, or stand in for them on a CPU."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from trunktune.tree import static_decoder
from trunktune.tree.cuda_graph import GraphPool

_HOST_TRANSFERS = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default)


@contextmanager
def ordinary_decoding():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(static_decoder, "DEVICE_TYPES", set())
        yield


class WatchedGraphs:
    """Lets the static decoder run on this type of device, and counts its captures and replays."""

    def __init__(self, monkeypatch, device_type):
        self.captures = 0
        self.replays = 0
        watcher = self

        class WatchedPool(GraphPool):
            def capture(self, function):
                return watcher._counted(watcher.capture(self, function))

        monkeypatch.setattr(static_decoder, "GraphPool", WatchedPool)
        if device_type == "cpu":
            monkeypatch.setattr(static_decoder, "DEVICE_TYPES", {"cpu"})

    def capture(self, pool, function):
        return GraphPool.capture(pool, function)

    def _counted(self, replay):
        self.captures += 1

        def counted_replay():
            self.replays += 1
            return replay()

        return counted_replay


class RecordedGraphs(WatchedGraphs):
    """As with a CUDA graph, a replay runs no Python, and sees only new contents of old tensors."""

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch, "cpu")
        self._is_recording = False

    def capture(self, _pool, function):
        function()
        torch.clear_autocast_cache()
        self._is_recording = True
        try:
            with Recording() as recording:
                result = function()
        finally:
            self._is_recording = False

        def replay():
            recording.replay()
            return result

        return replay

    def is_capturing(self, _tensor):
        return self._is_recording


class Recording(TorchDispatchMode):
    """Records each operation with its Python values and with the memory that its tensors have."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in _HOST_TRANSFERS:
            raise RuntimeError(f"{operation} is not permitted during a capture")
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            call = (args, kwargs or {}, result)
            self.calls.append((operation, *tree_map_only(torch.Tensor, torch.detach, call)))
        return result

    def replay(self):
        with torch.autocast("cpu", enabled=False):  # The casts were recorded.
            for operation, args, kwargs, result in self.calls:
                fresh = operation(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor):
                        old.data.copy_(new)
