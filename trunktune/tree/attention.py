"""Register the attention function through which a model reads a token tree."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from trunktune.runtime.private.transformers_internals import attention_implementation
from trunktune.tree.recurrence import Recurrence

TREE_ATTENTION = "trunktune_tree"


@dataclass(frozen=True)
class AttentionLayer:
    """The settings with which one attention layer calls a layout."""

    module: nn.Module
    scale: float
    softcap: float | None
    window: int | None
    dropout: float
    sinks: Tensor | None = None
    """Each head's score for attending to nothing, as in gpt-oss."""

    def apply_softcap(self, scores: Tensor) -> Tensor:
        if self.softcap is None:
            return scores
        return torch.tanh(scores / self.softcap) * self.softcap

    def softmax(self, scores: Tensor, sink_shape: tuple[int, ...]) -> Tensor:
        """Turn scores into weights. `sink_shape` lines the heads' sinks up with the scores."""
        if self.sinks is None:
            return scores.softmax(-1)
        sinks = self.sinks.to(scores).view(sink_shape).expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]


class Layout(Protocol):
    """A layout knows which tokens each token sees, and computes the layers that mix them."""

    device: torch.device

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        """Take (batch, heads, tokens, head size), and return (batch, tokens, heads, head size)."""

    def recur(self, recurrence: Recurrence, *inputs: Tensor) -> Tensor:
        """Take inputs with a row for each token, and return the recurrence's outputs likewise."""


def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_layout: Layout,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    dropout: float = 0.0,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Hand one layer's attention to the layout.

    The layout travels as a keyword argument, so that activation checkpointing replays it.
    """
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    layer = AttentionLayer(module, scale, softcap, sliding_window, dropout, s_aux)
    # Under autocast, rotary embeddings leave queries and keys in float32. A model that is spread
    # over several devices attends on the first, which holds the masks and the cache.
    query = query.to(tree_layout.device, value.dtype)
    key = key.to(tree_layout.device, value.dtype)
    output = tree_layout.attend(query, key, value.to(tree_layout.device), layer)
    return output.to(value.device), None


AttentionInterface.register(TREE_ATTENTION, tree_attention)


def uses_tree_attention(model: nn.Module) -> bool:
    config: Any = getattr(model, "module", model).config  # DDP hides the model behind `module`.
    return attention_implementation(config) == TREE_ATTENTION
