"""Compute tree attention in one fused kernel: flex attention, with the tree as its block mask."""

import logging
from collections.abc import Callable
from functools import cache, cached_property, partial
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

logger = logging.getLogger(__name__)

BLOCK_SIZE = 128


@cache
def _compiled_kernel() -> Callable[..., Any]:
    # Uncompiled, flex attention ignores the block lists and builds the whole score matrix. That is
    # also what torch falls back to after a few variants, hence the higher limit.
    allow_recompilations(64)
    compile_backward_early()
    return torch.compile(flex_attention)


class FlexLayout(TreeLayout):
    """Attends with the tree padded to whole blocks. A padding node sees only itself."""

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        super().__init__(tree, device)
        self.size = len(tree.tokens)
        self.padding = -self.size % BLOCK_SIZE
        self.subtree_end = np.append(tree.subtree_end, self.size + 1 + np.arange(self.padding))
        self.depths = np.pad(tree.depths, (0, self.padding))
        self.masks: dict[int | None, BlockMask] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        if layer.window not in self.masks:
            self.masks[layer.window] = self._block_mask(layer.window)
        softcap = layer.softcap
        score_mod = (lambda score, *_: softcap * torch.tanh(score / softcap)) if softcap else None
        padded = [functional.pad(states, (0, 0, 0, self.padding)) for states in (query, key, value)]
        kernel = partial(
            _compiled_kernel(),
            *padded,
            score_mod=score_mod,
            block_mask=self.masks[layer.window],
            scale=layer.scale,
            enable_gqa=True,
        )
        if layer.sinks is None:
            output = kernel()
        else:
            # A sink takes its share of the softmax, and adds nothing to the output.
            output, extras = kernel(return_aux=AuxRequest(lse=True))
            share = torch.sigmoid(extras.lse - layer.sinks.to(extras.lse)[:, None])
            output = output * share[..., None].to(output.dtype)
        return output[:, :, : self.size].transpose(1, 2)

    def _block_mask(self, window: int | None) -> BlockMask:
        """Find which blocks of keys each block of queries sees, in part or in full.

        Only each block's extremes are compared, so the cost is not quadratic in the tokens.
        """
        reach = window or len(self.subtree_end)
        block_ends = self.subtree_end.reshape(-1, BLOCK_SIZE)
        block_depths = self.depths.reshape(-1, BLOCK_SIZE)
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

        subtree_end = self._to_device(self.subtree_end)
        depth = self._to_device(self.depths)
        window_end = self._to_device(self.depths + reach)

        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < subtree_end[key]) & (depth[query] < window_end[key])

        return BlockMask.from_kv_blocks(
            *self._block_lists(sees_some & ~sees_all),
            *self._block_lists(sees_all),
            BLOCK_SIZE=BLOCK_SIZE,
            mask_mod=sees,
        )

    def _block_lists(self, selected: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return how many blocks each row selects, and the block indices with those first."""
        counts = selected.sum(1)
        indices = np.argsort(~selected, axis=1, kind="stable")
        return self._to_device(counts)[None, None], self._to_device(indices)[None, None]

    def _to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, torch.int32)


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
