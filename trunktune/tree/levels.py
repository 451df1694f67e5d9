"""Cut a tree into levels of a fixed depth, so that a recurrence can run on plain rows.

Every path through a level is one row, which starts from the state in which its parent row ended.
Rows repeat the nodes before a branch within their level. That costs less than a call for each
branch, and never more than the examples would as separate rows.
"""

import numpy as np
import torch
from torch import Tensor

from trunktune.tree.recurrence import Forest


class Levels:
    """Lays a forest out as rows of `depth` places, level by level.

    `nodes` has the node at each place, and `places` a place of each node. For each level,
    `parent_rows` has the row of the level before, or the entry, that each row continues, and
    `exits` has the indices of the exits that lie in it, with the rows that they end.
    """

    def __init__(self, forest: Forest, depth: int, device: torch.device) -> None:
        parents = forest.parents
        depths = np.zeros(len(parents), np.int64)
        for node in np.flatnonzero(parents >= 0):
            depths[node] = depths[parents[node]] + 1
        levels, columns = np.divmod(depths, depth)

        ends_a_row = columns == depth - 1
        ends_a_row |= ~np.isin(np.arange(len(parents)), parents)
        ends_a_row[forest.exits] = True
        ends = np.flatnonzero(ends_a_row)
        ends = ends[np.argsort(levels[ends], kind="stable")]
        level_sizes = np.bincount(levels[ends])
        row_in_level = np.zeros(len(parents), np.int64)
        row_in_level[ends] = np.concatenate([np.arange(size) for size in level_sizes])

        # Walk up from each row's last node. The walk ends at the node that the row continues.
        is_node = np.arange(depth) <= columns[ends, None]
        nodes = np.zeros(is_node.shape, np.int64)
        walkers = ends.copy()
        for column in reversed(range(depth)):
            rows = is_node[:, column]
            nodes[rows, column] = walkers[rows]
            walkers[rows] = parents[walkers[rows]]
        parent_rows = np.where(walkers < 0, walkers + len(forest.entries), row_in_level[walkers])
        places = np.empty(len(parents), np.int64)
        places[nodes[is_node]] = np.flatnonzero(is_node)

        def on_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device)

        self.nodes = on_device(nodes.ravel())
        self.places = on_device(places)
        self.is_node = on_device(is_node)[..., None]
        self.parent_rows = on_device(parent_rows).split(level_sizes.tolist())
        self.exits = []
        for level in range(len(level_sizes)):
            exits = np.flatnonzero(levels[forest.exits] == level)
            self.exits.append((on_device(exits), on_device(row_in_level[forest.exits[exits]])))
