"""Round tensor sizes up, so that a CPU meets few different shapes.

oneDNN compiles and caches a kernel for each shape of matrix product. New shapes in every step cost
compile time and memory, and they fragment the heap, which slows every allocation.
"""

from dataclasses import replace

import numpy as np

from trunktune.tree.merge import Indices, TokenTree

SIZE_MULTIPLE = 16


def padding_for(size: int) -> int:
    return -size % SIZE_MULTIPLE


def round_up(size: int) -> int:
    return size + padding_for(size)


def pad_indices(indices: Indices) -> Indices:
    """Append zeros up to a round size."""
    return np.pad(indices, (0, padding_for(len(indices))))


def pad_tree(tree: TokenTree) -> TokenTree:
    """Append one path, which no other node sees, up to a round size."""
    size = len(tree.tokens)
    padding = padding_for(size)
    return replace(
        tree,
        tokens=pad_indices(tree.tokens),
        depths=np.append(tree.depths, np.arange(padding)),
        subtree_end=np.append(tree.subtree_end, np.full(padding, size + padding)),
    )


def power_of_two(size: int) -> int:
    """Round up to a power of two."""
    return 1 << (size - 1).bit_length()
