"""Compute tree attention with plain matrix products, for devices without a fused kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trunktune.runtime.private.torch_internals import softmax_backward
from trunktune.tree.attention import AttentionLayer
from trunktune.tree.merge import Indices, TokenTree
from trunktune.tree.recurrence import TreeLayout
from trunktune.tree.rounding import padding_for, round_up

MAX_SCORES_PER_BATCH = 2**16
"""The limit is for one head, in a batch of segments. More would not stay in the CPU's cache."""
MAX_KEYS_TO_SAVE_WEIGHTS = 512
"""With more keys, the attention weights outgrow a layer's other activations, so the backward pass
computes them again instead."""


@dataclass(frozen=True)
class _SegmentBatch:
    """A batch holds consecutive segments of one length, padded to the same number of keys.

    The tree's queries are (key heads, nodes, query heads per key head, size), and its keys and
    values are (key heads, nodes, size). The `gather` methods turn them into a stack of matrices,
    one for each key head and segment.

    `mask` is (segments, nodes, 1, last keys). Every node sees the keys before those.
    """

    nodes: slice
    key_nodes: Tensor
    mask: Tensor

    def gather_queries(self, queries: Tensor) -> Tensor:
        selected = queries[:, self.nodes]
        key_heads, node_count, _, size = selected.shape
        if padding := padding_for(node_count):
            selected = functional.pad(selected, (0, 0, 0, 0, 0, padding))
        return selected.reshape(key_heads * len(self.mask), -1, size)

    def gather_keys(self, keys_or_values: Tensor) -> Tensor:
        key_heads, _, size = keys_or_values.shape
        selected = keys_or_values.index_select(1, self.key_nodes)
        return selected.view(key_heads * len(self.mask), -1, size)

    def to_nodes(self, stacked: Tensor) -> Tensor:
        """Turn a stack with a row for each query into (nodes, key heads, query heads, size)."""
        segments, nodes = self.mask.shape[:2]
        by_head = stacked.view(len(stacked) // segments, segments * nodes, -1, stacked.shape[-1])
        return by_head[:, : self.nodes.stop - self.nodes.start].transpose(0, 1)

    def add_to_keys(self, totals: Tensor, stacked: Tensor) -> None:
        """Add a stack with a row for each key to those keys' places in `totals`."""
        key_heads, _, size = totals.shape
        totals.index_add_(1, self.key_nodes, stacked.view(key_heads, -1, size).float())

    def attention_weights(self, queries: Tensor, keys: Tensor, layer: AttentionLayer) -> Tensor:
        """Return the attention weights between gathered queries and gathered keys."""
        scores = layer.apply_softcap(queries @ keys.mT)
        segments, nodes, _, masked_keys = self.mask.shape
        by_node = scores.view(len(scores) // segments, segments, nodes, -1, scores.shape[-1])
        by_node[..., -masked_keys:].add_(self.mask)
        weights = layer.softmax(by_node, sink_shape=(len(by_node), 1, 1, -1, 1))
        return functional.dropout(weights.reshape(scores.shape), layer.dropout)


class SegmentLayout(TreeLayout):
    """Computes attention for segments of consecutive nodes, several at a time.

    In depth-first order, whatever a segment sees outside itself is an ancestor of its first
    node. So its keys are that path and the segment itself, however large the tree is.
    With a `part`, the queries are those nodes', and the keys those of all nodes up to its end.
    """

    def __init__(self, tree: TokenTree, device: torch.device, part: slice = slice(None)) -> None:
        super().__init__(tree, device, part)
        self.batches_by_window: dict[int | None, list[_SegmentBatch]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        if layer.window not in self.batches_by_window:
            self.batches_by_window[layer.window] = [
                self._build_batch(segments, layer.window, query.dtype)
                for segments in _group_segments(self.tree, self.part)
            ]
        batches = self.batches_by_window[layer.window]
        queries = query[0].unflatten(0, (key.shape[1], -1)).transpose(1, 2)
        keys = (key[0] * layer.scale).contiguous()
        values = value[0].contiguous()
        # The hand-written backward pass knows neither a soft cap nor dropout.
        if torch.is_grad_enabled() and not (layer.softcap or layer.dropout):
            output = _SegmentAttention.apply(queries, keys, values, layer.sinks, batches, layer)
        else:
            output = _attend(queries, keys, values, batches, layer)
        return output.flatten(1, 2)[None]

    def _build_batch(
        self, segments: list[range], window: int | None, dtype: torch.dtype
    ) -> _SegmentBatch:
        keys_by_segment = [self._key_nodes(segment, window) for segment in segments]
        key_count = round_up(max(map(len, keys_by_segment)))
        key_nodes = np.zeros((len(segments), key_count), np.int64)
        # A padding query sees everything, because a row that sees nothing has no softmax.
        sees = np.ones((len(segments), round_up(len(segments[0])), key_count), bool)
        for index, (segment, keys) in enumerate(zip(segments, keys_by_segment, strict=True)):
            queries = np.array(segment)[:, None]
            visible = (keys <= queries) & (queries < self.tree.subtree_end[keys])
            if window is not None:
                visible &= self.tree.depths[queries] - self.tree.depths[keys] < window
            key_nodes[index, : len(keys)] = keys
            sees[index, : len(queries)] = np.pad(visible, [(0, 0), (0, key_count - len(keys))])
        if key_count > MAX_KEYS_TO_SAVE_WEIGHTS:
            # The first keys of a long path are visible to every query, so they need no mask.
            first_masked_key = sees.all((0, 1)).argmin()
            sees = sees[..., first_masked_key:]
        mask = torch.from_numpy(np.where(sees, np.float32(0), np.float32("-inf")))[:, :, None]
        return _SegmentBatch(
            nodes=slice(segments[0].start - self.part.start, segments[-1].stop - self.part.start),
            key_nodes=torch.from_numpy(key_nodes.ravel()).to(self.device),
            mask=mask.to(self.device, dtype),
        )

    def _key_nodes(self, segment: range, window: int | None) -> Indices:
        """Return the segment's nodes, after those of its ancestors that the window reaches."""
        nodes = np.flatnonzero(self.tree.subtree_end[: segment.stop] > segment.start)
        if window is None:
            return nodes
        depths = self.tree.depths
        return nodes[depths[nodes] > depths[segment].min() - window]


def _segment_length(tree: TokenTree) -> int:
    """Choose longer segments for deeper trees.

    A short segment gathers its whole path for few queries, and a long one has many masked pairs.
    """
    mean_depth = tree.depths.mean()
    if mean_depth < 64:
        return 32
    return 64 if mean_depth < 512 else 128


def _group_segments(tree: TokenTree, part: range) -> list[list[range]]:
    """Divide the nodes of `part` into segments, and group those into batches."""
    length = _segment_length(tree)
    groups: list[list[range]] = []
    max_keys = 0
    for start in part[::length]:
        segment = range(start, min(start + length, part.stop))
        key_count = int(tree.depths[start]) + len(segment)
        max_keys = max(max_keys, key_count)
        if (
            groups
            and len(segment) == length
            and (len(groups[-1]) + 1) * length * max_keys <= MAX_SCORES_PER_BATCH
        ):
            groups[-1].append(segment)
        else:
            groups.append([segment])
            max_keys = key_count
    return groups


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    batches: list[_SegmentBatch],
    layer: AttentionLayer,
    saved_weights: list[Tensor | None] | None = None,
) -> Tensor:
    """Return the attention output as (nodes, key heads, query heads per key head, size).

    `saved_weights`, if given, receives each batch's weights, or None where they are too large.
    """
    outputs = []
    for batch in batches:
        weights = batch.attention_weights(
            batch.gather_queries(queries), batch.gather_keys(keys), layer
        )
        outputs.append(batch.to_nodes(weights @ batch.gather_keys(values)))
        if saved_weights is not None:
            saved_weights.append(weights if weights.shape[-1] <= MAX_KEYS_TO_SAVE_WEIGHTS else None)
    return torch.cat(outputs)


class _SegmentAttention(torch.autograd.Function):
    """Computes `_attend`, with a backward pass whose memory is not quadratic in a path's length.

    In bfloat16 on a CPU, it is three times as fast as `scaled_dot_product_attention`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        sinks: Tensor | None,  # The layer holds them too, but only an argument gets a gradient.
        batches: list[_SegmentBatch],
        layer: AttentionLayer,
    ) -> Tensor:
        ctx.batches = batches
        ctx.layer = layer
        saved_weights: list[Tensor | None] = []
        outputs = _attend(queries, keys, values, batches, layer, saved_weights)
        ctx.save_for_backward(queries, keys, values, *saved_weights)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, *saved_weights = ctx.saved_tensors
        grad_outputs = grads[0].transpose(0, 1)
        grad_queries = []
        # A shared node's gradient is a sum over many segments, so it is summed in float32.
        grad_keys = keys.new_zeros(keys.shape, dtype=torch.float32)
        grad_values = values.new_zeros(values.shape, dtype=torch.float32)
        sinks = ctx.layer.sinks
        grad_sinks = (
            torch.zeros_like(sinks, dtype=torch.float32) if ctx.needs_input_grad[3] else None
        )
        for batch, weights in zip(ctx.batches, saved_weights, strict=True):
            batch_queries = batch.gather_queries(queries)
            batch_keys = batch.gather_keys(keys)
            batch_grad = batch.gather_queries(grad_outputs)
            if weights is None:
                weights = batch.attention_weights(batch_queries, batch_keys, ctx.layer)
            grad_scores = softmax_backward(batch_grad @ batch.gather_keys(values).mT, weights)
            grad_queries.append(batch.to_nodes(grad_scores @ batch_keys))
            batch.add_to_keys(grad_keys, grad_scores.mT @ batch_queries)
            batch.add_to_keys(grad_values, weights.mT @ batch_grad)
            if grad_sinks is not None:
                # The gradients of a softmax's scores, the sink's among them, add up to zero.
                totals = batch.to_nodes(grad_scores.sum(-1, keepdim=True, dtype=torch.float32))
                grad_sinks -= totals.sum(0).flatten().to(sinks.device)
        grad_query = torch.cat(grad_queries).transpose(0, 1)
        return grad_query, grad_keys, grad_values, grad_sinks, None, None
