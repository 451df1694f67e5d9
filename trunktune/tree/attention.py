"""The attention function that transformers calls, and its portable form for a tree."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from trunktune.tree.merge import TokenTree

TREE_ATTENTION = "trunktune_tree"

# Short segments waste calls, and long ones waste products on masked pairs.
SHORTEST_SEGMENT = 48
LONGEST_SEGMENT = 256


@dataclass(frozen=True)
class Layer:
    """What one attention layer asks for."""

    module: nn.Module
    scale: float
    softcap: float | None
    window: int | None
    dropout: float

    def cap(self, scores: Tensor) -> Tensor:
        return scores if self.softcap is None else torch.tanh(scores / self.softcap) * self.softcap


class Layout(Protocol):
    """Says which keys each query sees. Tensors are (batch, heads, tokens, head size)."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        """The attention output, as (batch, tokens, heads, head size)."""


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
    **_: Any,
) -> tuple[Tensor, None]:
    """The layout travels as a keyword argument, so that activation checkpointing replays it."""
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    layer = Layer(module, scale, softcap, sliding_window, dropout)
    # Under autocast, rotary embeddings leave queries and keys in float32.
    return tree_layout.attend(query.to(value.dtype), key.to(value.dtype), value, layer), None


AttentionInterface.register(TREE_ATTENTION, tree_attention)


def takes_trees(model: nn.Module) -> bool:
    config: Any = getattr(model, "module", model).config  # DDP hides the model behind `module`.
    return bool(config._attn_implementation == TREE_ATTENTION)


class SegmentLayout:
    """Attends a run of consecutive nodes at a time.

    In depth-first order, whatever a segment sees outside itself is an ancestor of its first
    node. So its keys are that path and the segment itself, however large the tree is.
    """

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        self.tree, self.device = tree, device
        self.queries = [np.arange(start, end) for start, end in pairwise(_segment_edges(tree))]
        self.keys = [
            np.concatenate([np.flatnonzero(tree.subtree_end[: nodes[0]] > nodes[0]), nodes])
            for nodes in self.queries
        ]
        self.key_nodes = torch.from_numpy(np.concatenate(self.keys)).to(device)
        self.masks: dict[int | None, list[Tensor]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        # One gather and one split each: a slice per segment would zero a whole gradient per slice.
        key_counts = [len(nodes) for nodes in self.keys]
        queries = query.transpose(1, 2).split([len(nodes) for nodes in self.queries], dim=1)
        keys = key[0].transpose(0, 1).index_select(0, self.key_nodes)[None].split(key_counts, 1)
        values = value[0].transpose(0, 1).index_select(0, self.key_nodes)[None].split(key_counts, 1)
        masks = self._masks(layer.window, query.dtype)
        outputs = [
            _attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask, layer)
            for q, k, v, mask in zip(queries, keys, values, masks, strict=True)
        ]
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1)

    def _masks(self, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        if window not in self.masks:
            self.masks[window] = []
            for queries, keys in zip(self.queries, self.keys, strict=True):
                rows = queries[:, None]
                sees = (keys <= rows) & (rows < self.tree.subtree_end[keys])
                if window is not None:
                    sees &= self.tree.depths[rows] - self.tree.depths[keys] < window
                mask = torch.from_numpy(np.where(sees, np.float32(0), np.float32("-inf")))
                self.masks[window].append(mask.to(self.device, dtype))
        return self.masks[window]


def _segment_edges(tree: TokenTree) -> list[int]:
    """Cut where a branch begins, which is where a segment needs the fewest keys."""
    size = len(tree.tokens)
    edges = [0]
    for end in [*(np.flatnonzero(np.diff(tree.depths) != 1) + 1).tolist(), size]:
        length = end - edges[-1]
        if length >= SHORTEST_SEGMENT or end == size:
            pieces = -(-length // LONGEST_SEGMENT)
            edges += [end - length + length * (piece + 1) // pieces for piece in range(pieces)]
    return edges


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, layer: Layer) -> Tensor:
    if layer.softcap is None:
        return functional.scaled_dot_product_attention(
            query, key, value, mask, layer.dropout, scale=layer.scale, enable_gqa=True
        )
    grouped = query.unflatten(1, (key.shape[1], -1))
    scores = layer.cap(grouped @ key[:, :, None].mT * layer.scale) + mask
    weights = functional.dropout(scores.softmax(-1, dtype=torch.float32), layer.dropout)
    return (weights.to(value.dtype) @ value[:, :, None]).flatten(1, 2)
