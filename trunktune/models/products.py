"""Matrix products in the form that a CPU computes fastest."""

from types import MethodType

import torch
from torch import Tensor, nn

FEW_ROWS = 320


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With few rows, as in generation, MKL is half as fast again with the weights on the left."""
    is_plain = rows.is_cpu and weight.dtype == torch.float32
    if not is_plain or not 1 < len(rows) <= FEW_ROWS:
        return nn.functional.linear(rows, weight, bias)
    outputs = (weight @ rows.T).T.contiguous()
    return outputs if bias is None else outputs + bias


def speed_up_linear_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu:
            layer.forward = MethodType(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        return nn.functional.linear(inputs, layer.weight, layer.bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    return linear(rows, layer.weight, layer.bias).view(*inputs.shape[:-1], layer.out_features)
