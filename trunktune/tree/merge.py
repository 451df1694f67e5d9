"""Merge examples into a prefix tree, so that a shared prefix is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Example:
    """Token ids, with a mask of the trained ones. The first never is, as nothing predicts it."""

    ids: Ids
    trained: NDArray[np.bool_]

    @classmethod
    def of(cls, prompt: Sequence[int] | Ids, target: Sequence[int] | Ids) -> "Example":
        """Join a prompt and a target into an example that trains the target alone."""
        ids = np.concatenate([np.asarray(prompt, np.int32), np.asarray(target, np.int32)])
        return cls(ids, np.arange(len(ids)) >= len(prompt))

    @cached_property
    def inputs(self) -> Ids:
        """The model reads the tokens before the last trained one, or all if none is trained."""
        if not self.target_count:
            return self.ids
        return self.ids[: np.flatnonzero(self.trained)[-1]]

    @cached_property
    def target_count(self) -> int:
        return int(self.trained.sum())


@dataclass(frozen=True, eq=False)
class TokenTree:
    """A token tree lays examples out as one depth-first sequence of nodes.

    Node `q` sees node `k` when `k <= q < subtree_end[k]`, and its position id is its depth.
    `paths` holds the nodes of each example's inputs.

    Targets are listed example by example, each in reading order. A target has the node that
    predicts it, its token and its example. A node that several examples pass through appears in
    `target_nodes` once for each example that trains the token after it.
    """

    examples: Sequence[Example]
    tokens: Indices
    depths: Indices
    subtree_end: Indices
    paths: Sequence[Indices]
    target_nodes: Indices
    target_tokens: Indices
    target_examples: Indices

    @cached_property
    def parents(self) -> Indices:
        """Each node's parent, or -1 for a root."""
        parents = np.where(self.depths > 0, np.arange(len(self.depths)) - 1, -1)
        for path in self.paths:
            parents[path[1:]] = path[:-1]
        return parents

    @classmethod
    def merge(cls, examples: Sequence[Example]) -> "TokenTree":
        rows = [example.inputs for example in examples]
        walk = list(in_tree_order(rows))
        size = sum(len(rows[index]) - shared for index, shared in walk)
        tokens = np.empty(size, np.int64)
        depths = np.empty(size, np.int64)
        subtree_end = np.full(size, size)
        path = np.empty(0, np.int64)
        paths = [path] * len(rows)
        filled = 0
        for index, shared in walk:
            row = rows[index]
            # The previous row's nodes below the branch point get no more descendants.
            subtree_end[path[shared:]] = filled
            new_nodes = np.arange(filled, filled + len(row) - shared)
            tokens[new_nodes] = row[shared:]
            depths[new_nodes] = np.arange(shared, len(row))
            path = np.concatenate([path[:shared], new_nodes])
            paths[index] = path
            filled += len(new_nodes)

        target_nodes = []
        target_tokens = []
        for example, path in zip(examples, paths, strict=True):
            positions = np.flatnonzero(example.trained)
            target_nodes.append(path[positions - 1])
            target_tokens.append(example.ids[positions])
        target_counts = [len(nodes) for nodes in target_nodes]
        return cls(
            examples,
            tokens,
            depths,
            subtree_end,
            paths,
            target_nodes=np.concatenate(target_nodes),
            target_tokens=np.concatenate(target_tokens).astype(np.int64),
            target_examples=np.repeat(np.arange(len(examples)), target_counts),
        )


def shared_length(first: Ids | Indices, second: Ids | Indices) -> int:
    """Return the length of the prefix that the two arrays have in common."""
    length = min(len(first), len(second))
    (differences,) = (first[:length] != second[:length]).nonzero()
    return int(differences[0]) if len(differences) else length


def in_tree_order(rows: Sequence[Ids]) -> Iterator[tuple[int, int]]:
    """Yield, depth first, each row's index and how many tokens it shares with the row before."""
    previous = np.empty(0, np.int32)
    for index in sorted(range(len(rows)), key=lambda index: rows[index].tobytes()):
        yield index, shared_length(previous, rows[index])
        previous = rows[index]


def count_nodes(examples: Sequence[Example]) -> int:
    """Return the size of the tree that these examples would make."""
    return count_nodes_of_rows([example.inputs for example in examples])


def count_nodes_of_rows(rows: Sequence[Ids]) -> int:
    return sum(len(rows[index]) - shared for index, shared in in_tree_order(rows))
