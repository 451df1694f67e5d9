"""Run a short causal convolution on a tree, where the tokens before a node are its ancestors."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trunktune.tree.attention import Layout
from trunktune.tree.recurrence import Forest


def short_convolution_forward(layer: Any, hidden_states: Tensor, layout: Layout) -> Tensor:
    """Compute LFM2's gated convolution with the layer's own projections."""
    input_gate, output_gate, inputs = layer.in_proj(hidden_states).flatten(0, 1).chunk(3, -1)
    convolved = layout.recur(Convolution(layer, layer.conv), input_gate * inputs)
    return layer.out_proj((output_gate * convolved).unflatten(0, hidden_states.shape[:2]))


@dataclass(frozen=True)
class Convolution:
    """A depthwise convolution as a recurrence. Its state is the latest inputs, oldest first."""

    module: nn.Module
    conv: Any

    def empty_state(self, inputs: Tensor) -> Tensor:
        channels, _, width = self.conv.weight.shape
        return inputs.new_zeros(width - 1, channels)

    def scan(self, forest: Forest, states: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        (current,) = inputs
        table = torch.cat([current, states.flatten(0, 1)])
        windows, exit_windows = forest.plan(_find_windows, states.shape[1], table.device)
        earlier = [table.index_select(0, rows) for rows in windows[:-1]]
        return self._weighted_sum([*earlier, current]), table.detach()[exit_windows[:, 1:]]

    def step(self, states: Tensor, *inputs: Tensor) -> Tensor:
        window = [*states.unbind(1), *inputs]
        outputs = self._weighted_sum(window)
        for older, newer in pairwise(window):
            older.copy_(newer)
        return outputs

    def _weighted_sum(self, window: list[Tensor]) -> Tensor:
        weights = self.conv.weight[:, 0].T.to(window[0].dtype).contiguous()
        outputs = window[0] * weights[0]
        for inputs, weight in zip(window[1:], weights[1:], strict=True):
            outputs.addcmul_(inputs, weight)
        return outputs if self.conv.bias is None else outputs.add_(self.conv.bias)


def _find_windows(forest: Forest, history: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Find what each node reads in a table of the nodes' inputs and then the entries' states.

    Return the table's rows as (window, nodes), and as (exits, window), with the oldest first.
    """
    node_count = len(forest.parents)
    table_size = node_count + len(forest.entries) * history
    newest_of_entry = table_size + (forest.parents + 1) * history - 1
    previous = np.arange(table_size) - 1
    previous[:node_count] = np.where(forest.parents < 0, newest_of_entry, forest.parents)
    rows = [np.arange(node_count)]
    for _ in range(history):
        rows.insert(0, previous[rows[0]])
    windows = np.stack(rows)
    exit_windows = windows.T[forest.exits]
    return torch.from_numpy(windows).to(device), torch.from_numpy(exit_windows).to(device)
