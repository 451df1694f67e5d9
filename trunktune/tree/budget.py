"""Split a step's examples into trees that fit in memory. The split changes no gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

from trunktune.tree.merge import Example, count_nodes, in_tree_order

Bundle = Sequence[Example]
"""Examples that one term of a loss needs together, such as a preference pair."""


@dataclass(frozen=True)
class Budget:
    """The most that one forward pass may hold. A single bundle is never refused."""

    tokens: int
    targets: int
    shares_prefixes: bool = True

    def split(self, bundles: Sequence[Bundle]) -> list[list[int]]:
        """The bundles' indices, tree by tree, with those that begin alike side by side."""
        trees: list[list[int]] = []
        tokens = targets = 0
        for index, shared in in_tree_order([bundle[0].inputs for bundle in bundles]):
            bundle = bundles[index]
            if self.shares_prefixes:
                size, logits = count_nodes(bundle), sum(e.target_count for e in bundle)
            else:  # Plain rows repeat their beginnings, and get logits at every position.
                size = logits = sum(len(example.inputs) for example in bundle)
                shared = 0
            if not trees or tokens + size - shared > self.tokens or targets + logits > self.targets:
                trees.append([])
                tokens = targets = shared = 0
            trees[-1].append(index)
            tokens += size - shared
            targets += logits
        return trees


def share_out(bundles: Sequence[Bundle], workers: int) -> list[list[int]]:
    """The bundles' indices for each worker: neighbours in the tree, about equal in tokens."""
    walk = list(in_tree_order([bundle[0].inputs for bundle in bundles]))
    sizes = [count_nodes(bundles[index]) - shared + 1 for index, shared in walk]
    shares: list[list[int]] = [[] for _ in range(workers)]
    done, total = 0, sum(sizes)
    for (index, _), size in zip(walk, sizes, strict=True):
        shares[(done + size // 2) * workers // total].append(index)
        done += size
    return shares
