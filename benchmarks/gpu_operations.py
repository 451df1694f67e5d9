"""Count on a CPU what a GPU would be asked to do in the forward and backward pass of a LoRA step.

The model has the 30 layers of the 135M shape, but is narrow, which changes no count. Attention is
one operation in each direction. Views and allocations launch no kernel, and are not counted.
"""

import copy
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._functorch import config as autograd_config
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config as inductor_config
from torch._inductor import ir
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpu_sides import Trunktune
from benchmarks.gpu_workloads import SHAPES, TRAINING
from trunktune.training.static import padded_tree
from trunktune.training.static.compiled_model import compile_for_fixed_shapes
from trunktune.tree import flex, logprobs
from trunktune.tree.cuda_graph import GraphPool

SHAPE = SHAPES["tiny"] | {"num_hidden_layers": SHAPES["135M"]["num_hidden_layers"]}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 64}
FREE_OPERATIONS = ("empty", "_unsafe_view")


class OperationCounter(TorchDispatchMode):
    """Counts operations as "dispatched" or, inside a CUDA graph, as "replayed" or "compiled"."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.place: str | None = "dispatched"

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let compiled code run under this mode."""
        return True

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_free = operation.is_view or any(word in operation.name() for word in FREE_OPERATIONS)
        if self.place and not is_free:
            self.counts[self.place] += 1
        return operation(*args, **kwargs or {})

    def capture(self, function: Callable[[], Any], warmups: int) -> Callable[[], Any]:
        def replay() -> Any:
            self.counts["dispatched"] += 1
            with patch.object(self, "place", "replayed"):
                return function()

        return replay

    def compile(self, graph: Any, inputs: Any, **options: Any) -> Callable[..., Any]:
        """Return one direction's graph uncompiled. A call counts the kernels that it would have."""
        kernels = planned_kernels(copy.deepcopy(graph), inputs, **options)

        def run(*args: Any) -> Any:
            self.counts["compiled"] += kernels
            with patch.object(self, "place", None):
                return graph(*args)

        return make_boxed_func(run)


class _PlanIsReadyError(Exception):
    pass


def planned_kernels(graph: Any, inputs: Any, **options: Any) -> int:
    """Let Inductor fuse a graph by its rules for Triton, and stop before it writes any code."""
    kernels = []

    def stop(nodes: list[Any]) -> None:
        kernels.extend(node for node in nodes if _launches_a_kernel(node))
        raise _PlanIsReadyError

    with inductor_config.patch(_post_fusion_custom_pass=stop):
        try:
            compile_fx_inner(graph, inputs, **options)
        except Exception:
            if not kernels:
                raise
    return len(kernels)


def _launches_a_kernel(node: Any) -> bool:
    """The others only pick one of an operation's results, or join buffers without a copy."""
    return not isinstance(getattr(node, "node", None), (ir.MultiOutput, ir.NopKernel))


def causal_attention(*states: torch.Tensor, **_: Any) -> torch.Tensor:
    return functional.scaled_dot_product_attention(*states, is_causal=True, enable_gqa=True)


def count_step(is_static: bool) -> Counter[str]:
    counter = OperationCounter()
    side = Trunktune(SHAPE, torch.device("cpu"), is_static)
    side.add_lora()
    replacements: list[tuple[Any, str, Any]] = [
        (logprobs, "layout_for", flex.FlexLayout),
        (flex, "_compiled_kernel", lambda: causal_attention),
        (padded_tree, "_attend_densely", lambda *args: causal_attention(*args[:3]).transpose(1, 2)),
        (GraphPool, "capture", counter.capture),
    ]
    with ExitStack() as patches:
        for replacement in replacements:
            patches.enter_context(patch.object(*replacement))
        backend = partial(compile_fx, inner_compile=counter.compile)
        compiler = partial(compile_for_fixed_shapes, backend=backend)
        backward_pass = side.backward_pass(
            replace(TRAINING["viggo"], answer_spread=0), compiler=compiler
        )
        backward_pass()
        side.model.zero_grad()
        counter.counts.clear()
        with counter:
            backward_pass()
    return counter.counts


def print_counts() -> None:
    inductor_config.cpu_backend = "triton"
    inductor_config.fx_graph_cache = False  # A cached graph would not be planned again.
    autograd_config.enable_autograd_cache = False
    ordinary = count_step(is_static=False)["dispatched"]
    print(f"The ordinary step dispatches {ordinary} operations.", flush=True)
    static = count_step(is_static=True)
    print(
        f"The static step dispatches {static['dispatched']}. Its graphs hold {static['compiled']} "
        f"kernels of compiled code, and {static['replayed']} other operations. Together, that is "
        f"{static.total()}, or {static.total() / ordinary:.1%} of the ordinary step's."
    )
