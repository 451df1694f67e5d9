"""Compute matrix products in the form that this CPU runs fastest."""

from functools import cached_property
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from trunktune.runtime.private.torch_internals import onednn_linear, onednn_packed

MAX_ROWS_TO_TRANSPOSE = 48
_CPU = torch.cpu.get_capabilities()
_IS_OTHER_X86 = bool(_CPU.get("avx2")) and "intel" not in str(_CPU.get("cpu_name")).lower()
# On AMD processors MKL leaves AVX-512 unused, and oneDNN is twice as fast. On Intel's, MKL wins.
PREFERS_ONEDNN = _IS_OTHER_X86 and bool(_CPU.get("avx512_f"))


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `nn.functional.linear`, often faster. Use it only where autograd is off."""
    is_cpu_float32 = rows.is_cpu and rows.dtype == weight.dtype == torch.float32
    if is_cpu_float32 and len(rows) > 1:
        if PREFERS_ONEDNN:
            return onednn_linear(rows, weight, bias)
        if len(rows) <= MAX_ROWS_TO_TRANSPOSE:
            # With few rows, as in generation, MKL is faster with the weights on the left.
            outputs = (weight @ rows.T).T.contiguous()
            return outputs if bias is None else outputs + bias
    return nn.functional.linear(rows, weight, bias)


def gains_from_prepacking(dtype: torch.dtype, is_generating: bool) -> bool:
    """Return whether oneDNN's prepacked weights give the fastest products.

    On AMD processors without AVX-512 they do so only for few rows, as in generation.
    """
    if dtype == torch.bfloat16:
        return bool(_CPU.get("avx512_bf16"))
    return PREFERS_ONEDNN or (is_generating and _IS_OTHER_X86 and dtype == torch.float32)


class FrozenWeight:
    """A weight that is not trained, with its forward and backward products.

    oneDNN rearranges a weight at each call. With `prepack` it does so once, at the cost of one copy
    of the weight for each direction that is used.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, prepack: bool = False) -> None:
        self.weight = weight
        self.bias = bias
        self.prepack = prepack

    def forward(self, rows: Tensor) -> Tensor:
        if self.prepack:
            return onednn_linear(rows, self._packed, self.bias)
        return linear(rows, self.weight, self.bias)

    def backward(self, grad: Tensor) -> Tensor:
        if self.prepack:
            return onednn_linear(grad, self._packed_transpose, None)
        return linear(grad, self.weight.T, None)

    @cached_property
    def _packed(self) -> Tensor:
        return onednn_packed(self.weight)

    @cached_property
    def _packed_transpose(self) -> Tensor:
        return onednn_packed(self.weight.T)


def speed_up_linear_layers(model: nn.Module) -> None:
    """Make each `nn.Linear` use `linear`, whenever it is in float32 and is not being trained."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = MethodType(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    is_trained = torch.is_grad_enabled() and any(part.requires_grad for part in layer.parameters())
    if is_trained or layer.weight.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(inputs, layer.weight, layer.bias)
    outputs = _FrozenLinear.apply(inputs.reshape(-1, inputs.shape[-1]), layer.weight, layer.bias)
    return outputs.view(*inputs.shape[:-1], layer.out_features)


class _FrozenLinear(torch.autograd.Function):
    """Computes `linear`, with a gradient for the rows alone."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = ctx.saved_tensors
        return linear(grads[0], weight.T, None), None, None
