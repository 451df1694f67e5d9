"""LoRA's linear layer without its temporaries. The parameters and the saved files stay peft's."""

from types import MethodType
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn

from trunktune.models.products import linear


def fuse_lora(model: Any) -> None:
    """Speed up each plain LoRA layer. Those with dropout, DoRA or quantised weights are left."""
    for layer in model.modules():
        if (
            type(layer) is Linear
            and type(layer.base_layer) is nn.Linear
            and not layer.lora_variant
            and not any(layer.lora_bias.values())
            and all(isinstance(dropout, nn.Identity) for dropout in layer.lora_dropout.values())
        ):
            layer.forward = MethodType(_forward, layer)


def _forward(layer: Linear, inputs: Tensor) -> Tensor:
    base = layer.base_layer
    if layer.disable_adapters or layer.merged or any(p.requires_grad for p in base.parameters()):
        return Linear.forward(layer, inputs)
    (name,) = layer.active_adapters
    down, up = layer.lora_A[name].weight, layer.lora_B[name].weight
    rows = inputs.flatten(0, -2).to(base.weight.dtype)
    outputs = _LoraLinear.apply(rows, base.weight, base.bias, down, up, layer.scaling[name])
    return outputs.unflatten(0, inputs.shape[:-1])


class _LoraLinear(torch.autograd.Function):
    """The low-rank products are added in place, where peft makes, scales and sums full matrices."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        scale: float,
    ) -> Tensor:
        down, up = down.to(weight.dtype), (up * scale).to(weight.dtype)
        low = inputs @ down.T
        ctx.save_for_backward(inputs, weight, down, up, low)
        ctx.scale = scale
        return linear(inputs, weight, bias).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, down, up, low = ctx.saved_tensors
        (grad,) = grads
        grad_low = grad @ up
        grad_inputs = None
        if ctx.needs_input_grad[0]:
            grad_inputs = linear(grad, weight.T, None).addmm_(grad_low, down)
        return grad_inputs, None, None, grad_low.T @ inputs, (grad.T @ low).mul_(ctx.scale), None
