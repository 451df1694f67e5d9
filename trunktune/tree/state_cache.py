"""Cache the states of recurrent layers for generation: one for each row, however long it is."""

import numpy as np
import torch
from torch import Tensor

from trunktune.tree.merge import TokenTree
from trunktune.tree.recurrence import Forest, Recurrence


class StateCache:
    """Reads the prompts' tree part by part, and then one new token for each row.

    Between parts it holds only the states that end a prompt, or that a later part continues.
    """

    def __init__(self, tree: TokenTree) -> None:
        self.tree = tree
        self.last_nodes = np.array([path[-1] for path in tree.paths])
        self.by_node: dict[Recurrence, dict[int, Tensor]] = {}
        self.by_row: dict[Recurrence, Tensor] = {}

    def start_part(self, part: range) -> None:
        needed = np.union1d(self.last_nodes, self.tree.parents[part.stop :])
        exits = needed[(part.start <= needed) & (needed < part.stop)]
        self.forest = Forest.of(self.tree, part, exits)
        self.exit_nodes = exits.tolist()
        self.needed_nodes = set(needed.tolist())
        self.is_last_part = part.stop == len(self.tree.tokens)

    def recur(self, recurrence: Recurrence, *inputs: Tensor) -> Tensor:
        if recurrence in self.by_row:
            return recurrence.step(self.by_row[recurrence], *inputs)

        known = self.by_node.pop(recurrence, {}) | {-1: recurrence.empty_state(inputs[0])}
        entry_states = torch.stack([known[node] for node in self.forest.entries.tolist()])
        outputs, exit_states = recurrence.scan(self.forest, entry_states, *inputs)
        if self.is_last_part:
            known.update(zip(self.exit_nodes, exit_states, strict=True))
            rows = [known[node] for node in self.last_nodes.tolist()]
            self.by_row[recurrence] = torch.stack(rows)
        else:
            # A view would keep alive the states beside it that are no longer needed.
            known.update(zip(self.exit_nodes, map(torch.clone, exit_states), strict=True))
            kept = known.keys() & self.needed_nodes
            self.by_node[recurrence] = {node: known[node] for node in kept}
        return outputs

    def move_rows(self, holes: Tensor, movers: Tensor, remaining: int) -> None:
        """Copy the rows `movers` into `holes`, and keep the first `remaining` rows."""
        for recurrence, states in self.by_row.items():
            states[holes.to(states.device)] = states[movers.to(states.device)]
            self.by_row[recurrence] = states[:remaining]
