"""Compute tree attention in one fused kernel: flex attention, with the tree as its block mask."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from trunktune.runtime.private.torch_internals import (
    COMPILER_ERRORS,
    allow_recompilations,
    compile_backward_early,
)
from trunktune.tree.attention import AttentionLayer
from trunktune.tree.merge import Example, TokenTree
from trunktune.tree.recurrence import TreeLayout
from trunktune.tree.segments import SegmentLayout
from trunktune.tree.transfer import to_device

logger = logging.getLogger(__name__)

BLOCK_SIZE = 128


@cache
def _compiled_kernel() -> Callable[..., Any]:
    # Uncompiled, flex attention ignores the block lists and builds the whole score matrix. That is
    # also what torch falls back to after a few variants, hence the higher limit.
    allow_recompilations(64)
    compile_backward_early()
    return torch.compile(flex_attention)


def mask_arrays(tree: TokenTree, size: int, window: int | None) -> dict[str, np.ndarray]:
    """Return what `block_mask` needs for the tree, padded to `size` nodes that see only themselves.

    That includes which blocks of keys each block of queries sees, in part or in full. Only each
    block's extremes are compared, so the cost is not quadratic in the tokens.
    """
    subtree_end = np.append(tree.subtree_end, np.arange(len(tree.tokens), size) + 1)
    depths = np.pad(tree.depths, (0, size - len(tree.tokens)))
    reach = window or size
    block_ends = subtree_end.reshape(-1, BLOCK_SIZE)
    block_depths = depths.reshape(-1, BLOCK_SIZE)
    query_block, key_block = np.ogrid[: len(block_ends), : len(block_ends)]
    min_distance = block_depths.min(1)[query_block] - block_depths.max(1)[key_block]
    max_distance = block_depths.max(1)[query_block] - block_depths.min(1)[key_block]
    sees_some = (
        (key_block <= query_block)
        & (block_ends.max(1)[key_block] > query_block * BLOCK_SIZE)
        & (min_distance < reach)
    )
    sees_all = (
        (key_block < query_block)
        & (block_ends.min(1)[key_block] >= (query_block + 1) * BLOCK_SIZE)
        & (max_distance < reach)
    )
    sees_part = sees_some & ~sees_all

    arrays = {"subtree_end": subtree_end, "depth": depths, "window_end": depths + reach}
    # The names are those of `BlockMask`. Its backward pass reads the transposed lists.
    lists = {"kv": sees_part, "full_kv": sees_all, "q": sees_part.T, "full_q": sees_all.T}
    for name, selected in lists.items():
        arrays[f"{name}_num_blocks"] = selected.sum(1)
        arrays[f"{name}_indices"] = np.argsort(~selected, axis=1, kind="stable")
    return {name: np.ascontiguousarray(array, np.int32) for name, array in arrays.items()}


def block_mask(
    subtree_end: Tensor, depth: Tensor, window_end: Tensor, **lists: Tensor
) -> BlockMask:
    """Take `mask_arrays` as tensors. The mask copies none, so it follows later changes to them."""

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < subtree_end[key]) & (depth[query] < window_end[key])

    batched: dict[str, Any] = {name: blocks[None, None] for name, blocks in lists.items()}
    return BlockMask(
        seq_lengths=(len(depth), len(depth)),
        BLOCK_SIZE=(BLOCK_SIZE, BLOCK_SIZE),
        mask_mod=sees,
        **batched,
    )


def attend_in_blocks(
    kernel: Callable[..., Any], states: Sequence[Tensor], mask: BlockMask, layer: AttentionLayer
) -> Tensor:
    """Call `kernel`, which is flex attention, on the queries, keys and values in `states`."""
    softcap = layer.softcap
    score_mod = (lambda score, *_: softcap * torch.tanh(score / softcap)) if softcap else None
    options = {"score_mod": score_mod, "block_mask": mask, "scale": layer.scale, "enable_gqa": True}
    if layer.sinks is None:
        return kernel(*states, **options).transpose(1, 2)
    # A sink takes its share of the softmax, and adds nothing to the output.
    output, extras = kernel(*states, **options, return_aux=AuxRequest(lse=True))
    share = torch.sigmoid(extras.lse - layer.sinks.to(extras.lse)[:, None])
    return (output * share[..., None].to(output.dtype)).transpose(1, 2)


class FlexLayout(TreeLayout):
    """Attends with the tree padded to whole blocks."""

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        super().__init__(tree, device)
        self.size = len(tree.tokens)
        self.padding = -self.size % BLOCK_SIZE
        self.masks: dict[int | None, BlockMask] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        if layer.window not in self.masks:
            self.masks[layer.window] = self._block_mask(layer.window)
        padded = [functional.pad(states, (0, 0, 0, self.padding)) for states in (query, key, value)]
        output = attend_in_blocks(_compiled_kernel(), padded, self.masks[layer.window], layer)
        return output[:, : self.size]

    def _block_mask(self, window: int | None) -> BlockMask:
        arrays = mask_arrays(self.tree, self.size + self.padding, window)
        return block_mask(**{name: to_device(array, self.device) for name, array in arrays.items()})


class FlexWithFallbackLayout(TreeLayout):
    """Uses flex attention for the layers where it works, and segments for the rest."""

    compilation_failed = False

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        super().__init__(tree, device)
        self.flex = FlexLayout(tree, device)

    @cached_property
    def segments(self) -> SegmentLayout:
        return SegmentLayout(self.tree, self.device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        sizes = (query.shape[1], key.shape[1], query.shape[-1], value.shape[-1])
        may_use_flex = not layer.dropout and not self.compilation_failed
        if may_use_flex and flex_works(self.device, query.dtype, *sizes):
            try:
                return self.flex.attend(query, key, value, layer)
            except COMPILER_ERRORS as error:
                # The trial passed, but each new shape is compiled again and can still fail.
                FlexWithFallbackLayout.compilation_failed = True
                _warn_of_fallback(error)
        return self.segments.attend(query, key, value, layer)


@cache
def flex_works(
    device: torch.device,
    dtype: torch.dtype,
    heads: int,
    key_heads: int,
    head_size: int,
    value_size: int,
) -> bool:
    """Try the kernel once: it needs a compiler, and some GPUs cannot hold some head sizes."""
    tree = TokenTree.merge([Example.of([0] * (BLOCK_SIZE + 1), [0])])
    layer = AttentionLayer(torch.nn.Identity(), scale=1.0, softcap=None, window=None, dropout=0.0)

    def zeros(head_count: int, size: int) -> Tensor:
        shape = (1, head_count, len(tree.tokens), size)
        return torch.zeros(shape, device=device, dtype=dtype, requires_grad=True)

    try:
        # These hooks keep the trial out of the tensors that activation checkpointing counts.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_identity, _identity):
            query = zeros(heads, head_size)
            key = zeros(key_heads, head_size)
            value = zeros(key_heads, value_size)
            FlexLayout(tree, device).attend(query, key, value, layer).sum().backward()
    except Exception as error:  # A device may refuse the kernel in many ways.
        _warn_of_fallback(error)
        return False
    return True


def _warn_of_fallback(error: Exception) -> None:
    reason = str(error).strip().partition("\n")[0]
    logger.warning(
        f"Flex attention does not work here ({reason}), so attention is computed in segments."
    )


def _identity(tensor: Tensor) -> Tensor:
    return tensor
