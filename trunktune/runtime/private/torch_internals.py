"""Wrap the private parts of torch that trunktune relies on."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException
from torch._functorch import config as autograd_compiler

COMPILER_ERRORS = (TorchDynamoException,)


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def onednn_packed(weight: Tensor) -> Tensor:
    """Return the weight in oneDNN's layout. `onednn_linear` takes it with any number of rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 512)


def softmax_backward(grad: Tensor, weights: Tensor) -> Tensor:
    """Return the gradient of a softmax over the last axis, computed in one kernel."""
    return torch._softmax_backward_data(grad, weights, -1, weights.dtype)


def silu_backward_into(result: Tensor, grad: Tensor, inputs: Tensor) -> None:
    torch.ops.aten.silu_backward.grad_input(grad, inputs, grad_input=result)


def add_to_each(totals: list[Tensor], values: Sequence[Tensor], factor: float = 1) -> None:
    """Add `factor` times each value to its total. A GPU takes a few kernels for all of them."""
    torch._foreach_add_(totals, list(values), alpha=factor)


def lerp_each(tensors: list[Tensor], ends: list[Tensor], share: float) -> None:
    """Move each tensor this share of the way to its end."""
    torch._foreach_lerp_(tensors, ends, share)


def scale_each(tensors: list[Tensor], factor: float) -> None:
    torch._foreach_mul_(tensors, factor)


def zero_each(tensors: list[Tensor]) -> None:
    if tensors:
        torch._foreach_zero_(tensors)


def allow_recompilations(count: int) -> None:
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, count)


def compile_backward_early() -> None:
    """Compile the backward pass along with the forward pass, where a failure can be caught."""
    autograd_compiler.force_non_lazy_backward_lowering = True
