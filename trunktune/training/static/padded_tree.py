"""Hold one tree after another in the same buffers, whose shapes and addresses never change."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from trunktune.training.static.sizes import Size
from trunktune.tree.attention import AttentionLayer
from trunktune.tree.flex import attend_in_blocks, block_mask, mask_arrays
from trunktune.tree.merge import Example, TokenTree
from trunktune.tree.transfer import copy_into, to_device


class PaddedTree:
    """The inputs of a pass, and its attention layout. `windows` are those of the model's layers.

    No real node sees a padding node. A padding target is the first node's, and must be given no
    gradient. The buffers start with a tree of one node.
    """

    def __init__(self, size: Size, windows: Collection[int | None], device: torch.device) -> None:
        self.size = size
        self.device = device
        first_tree = TokenTree.merge([Example.of([0], [0])])
        self.inputs = self._allocate(self._input_arrays(first_tree))
        self.mask_buffers = {
            window: self._allocate(mask_arrays(first_tree, size.tokens, window))
            for window in windows
        }
        self.masks = {window: block_mask(**self.mask_buffers[window]) for window in windows}

    def load(self, tree: TokenTree) -> None:
        _fill(self.inputs, self._input_arrays(tree))
        for window, buffers in self.mask_buffers.items():
            _fill(buffers, mask_arrays(tree, self.size.tokens, window))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: AttentionLayer) -> Tensor:
        mask = self.masks[layer.window]
        if query.is_cpu:
            return _attend_densely(query, key, value, mask, layer)
        return attend_in_blocks(flex_attention, (query, key, value), mask, layer)

    def _input_arrays(self, tree: TokenTree) -> dict[str, np.ndarray]:
        node_padding = (0, self.size.tokens - len(tree.tokens))
        target_padding = (0, self.size.targets - len(tree.target_nodes))
        return {
            "tokens": np.pad(tree.tokens, node_padding),
            "depths": np.pad(tree.depths, node_padding),
            "target_nodes": np.pad(tree.target_nodes, target_padding),
            "target_tokens": np.pad(tree.target_tokens, target_padding),
        }

    def _allocate(self, arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: to_device(array, self.device) for name, array in arrays.items()}


def _fill(buffers: dict[str, Tensor], arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        copy_into(buffers[name], array)


def _attend_densely(
    query: Tensor, key: Tensor, value: Tensor, mask: BlockMask, layer: AttentionLayer
) -> Tensor:
    """Stand in for flex attention, which has no backward pass on a CPU, in tests and trials."""
    nodes = torch.arange(query.shape[2])
    sees = mask.mask_mod(nodes, nodes, nodes[:, None], nodes)  # It ignores the batch and the head.
    group_size = query.shape[1] // key.shape[1]
    scores = query @ key.repeat_interleave(group_size, 1).mT * layer.scale
    scores = layer.apply_softcap(scores.float()).masked_fill(~sees, -torch.inf)
    weights = layer.softmax(scores, sink_shape=(1, -1, 1, 1)).to(value.dtype)
    return (weights @ value.repeat_interleave(group_size, 1)).transpose(1, 2)
