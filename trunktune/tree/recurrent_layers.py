"""Let transformers' recurrent layers read a tree. Their classes and weights stay as they are."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from trunktune.tree.attention import Layout
from trunktune.tree.convolution import short_convolution_forward
from trunktune.tree.gated_delta import gated_delta_forward

TreeForward = Callable[[Any, Tensor, Layout], Tensor]

_TREE_FORWARDS: dict[str, TreeForward] = {
    "Lfm2ShortConv": short_convolution_forward,
    "Lfm2MoeShortConv": short_convolution_forward,
    "Qwen3_5GatedDeltaNet": gated_delta_forward,
    "Qwen3_5MoeGatedDeltaNet": gated_delta_forward,
    "Qwen3NextGatedDeltaNet": gated_delta_forward,
}


def adapt_recurrent_layers(model: nn.Module) -> int:
    """Teach each recurrent layer of a known kind to take a layout, and return their number."""
    layers = [module for module in model.modules() if type(module).__name__ in _TREE_FORWARDS]
    for layer in layers:
        layer.forward = partial(_forward, layer, layer.forward)
    return len(layers)


def _forward(
    layer: nn.Module,
    original_forward: Callable[..., Tensor],
    hidden_states: Tensor,
    *arguments: Any,
    tree_layout: Layout | None = None,
    **options: Any,
) -> Tensor:
    if tree_layout is None:
        return original_forward(hidden_states, *arguments, **options)
    return _TREE_FORWARDS[type(layer).__name__](layer, hidden_states, tree_layout)
