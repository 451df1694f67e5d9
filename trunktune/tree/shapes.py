"""Round sizes up, so that a CPU meets few shapes.

oneDNN compiles and caches a kernel for each shape of product. New shapes in every step cost the
time to compile them, and memory, and leave fragments on the heap that slow every allocation.
"""

from dataclasses import replace

import numpy as np

from trunktune.tree.merge import Indices, TokenTree

ROUND_TO = 16


def shortfall(size: int) -> int:
    return -size % ROUND_TO


def rounded(indices: Indices) -> Indices:
    """The same indices, then zeros."""
    return np.pad(indices, (0, shortfall(len(indices))))


def rounded_tree(tree: TokenTree) -> TokenTree:
    """The same tree, then lone nodes that no other node sees."""
    size = len(tree.tokens)
    own_ends = size + 1 + np.arange(shortfall(size))
    return replace(
        tree,
        tokens=rounded(tree.tokens),
        depths=rounded(tree.depths),
        subtree_end=np.concatenate([tree.subtree_end, own_ends]),
    )
