"""Run the gated delta layers of Qwen3.5 and Qwen3-Next on a tree.

The tree is cut into levels of a fixed depth. Every path through a level is one row for
transformers' chunked delta rule, and starts from the state in which its parent row ended. Rows
repeat the nodes before a branch within their level, which costs less than a call for each branch.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trunktune.tree.attention import Layout
from trunktune.tree.convolution import Convolution
from trunktune.tree.recurrence import Forest

CPU_LEVEL_DEPTH = 32
ACCELERATOR_LEVEL_DEPTH = 256
"""On an accelerator a call costs more than repeated nodes do, so its levels are deeper."""
MAX_CHUNK_SIZE = 64
CPU_STATE_BYTES_PER_CALL = 2**22
"""A CPU takes rows in groups whose states stay in its cache."""


def gated_delta_forward(layer: Any, hidden_states: Tensor, layout: Layout) -> Tensor:
    """Compute a gated delta layer with its own projections, gates and norm."""
    mixed, output_gate, write_gate, decay_gate = (
        projected.flatten(0, 1) for projected in _project(layer, hidden_states)
    )
    mixed = functional.silu(layout.recur(Convolution(layer, layer.conv1d), mixed))
    log_decay = -layer.A_log.float().exp() * functional.softplus(decay_gate.float() + layer.dt_bias)
    outputs = layout.recur(DeltaRule(layer), mixed, log_decay, write_gate.sigmoid())
    head_size = layer.head_v_dim
    outputs = layer.norm(outputs.reshape(-1, head_size), output_gate.reshape(-1, head_size))
    return layer.out_proj(outputs.view(*hidden_states.shape[:2], -1))


def _project(layer: Any, hidden_states: Tensor) -> list[Tensor]:
    """Return the joined queries, keys and values, and the gates of output, writing and decay."""
    if hasattr(layer, "in_proj_qkv"):
        projections = (layer.in_proj_qkv, layer.in_proj_z, layer.in_proj_b, layer.in_proj_a)
        return [projection(hidden_states) for projection in projections]
    query, key, value, *gates = layer.fix_query_key_value_ordering(
        layer.in_proj_qkvz(hidden_states), layer.in_proj_ba(hidden_states)
    )
    return [torch.cat([query.flatten(2), key.flatten(2), value.flatten(2)], -1), *gates]


@dataclass(frozen=True)
class DeltaRule:
    """The gated delta rule as a recurrence. Its state is (heads, key size, value size)."""

    module: Any

    def empty_state(self, inputs: Tensor) -> Tensor:
        shape = (self.module.num_v_heads, self.module.head_k_dim, self.module.head_v_dim)
        return inputs.new_zeros(shape, dtype=torch.float32)

    def scan(self, forest: Forest, states: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        depth = CPU_LEVEL_DEPTH if states.is_cpu else ACCELERATOR_LEVEL_DEPTH
        plan: _Levels = forest.plan(_Levels, depth, states.device)
        mixed, log_decay, strength = (
            nodes.index_select(0, plan.nodes).unflatten(0, (-1, depth)) for nodes in inputs
        )
        # Padding neither decays a state nor writes to it, so a row ends in its last node's state.
        rows = (mixed, log_decay * plan.is_node, strength * plan.is_node)
        sizes = [len(parents) for parents in plan.parent_rows]
        levels = zip(*(tensor.split(sizes) for tensor in rows), strict=True)

        outputs = []
        exit_states = states.new_empty(len(forest.exits), *states.shape[1:])
        for parents, (exits, exit_rows), level in zip(
            plan.parent_rows, plan.exits, levels, strict=True
        ):
            level_outputs, states = self._run_rows(states.index_select(0, parents), *level)
            outputs.append(level_outputs)
            exit_states[exits] = states.detach()[exit_rows]
        return torch.cat(outputs).flatten(0, 1).index_select(0, plan.places), exit_states

    def step(self, states: Tensor, *inputs: Tensor) -> Tensor:
        """Update the states in place, where transformers would copy them four times."""
        mixed, log_decay, strength = inputs
        query, key, value = self._split_heads(mixed.float())
        query = _unit_length(query) * query.shape[-1] ** -0.5
        key = _unit_length(key)
        decay = log_decay.exp()[..., None]
        outputs = torch.empty_like(value)
        group_size = len(states)
        if states.is_cpu:
            group_size = max(CPU_STATE_BYTES_PER_CALL // states[0].nbytes, 1)
        with torch.autocast(states.device.type, enabled=False):
            readers = torch.stack([key, query], -2) * decay[..., None]
            overlap = (query * key).sum(-1, keepdim=True)
            for start in range(0, len(states), group_size):
                rows = slice(start, start + group_size)
                recalled, answer = (readers[rows] @ states[rows]).unbind(-2)
                correction = (value[rows] - recalled) * strength[rows, :, None]
                states[rows].mul_(decay[rows, :, None])
                states[rows].addcmul_(key[rows, :, :, None], correction[:, :, None])
                outputs[rows] = answer + overlap[rows] * correction
        return outputs.to(mixed.dtype)

    def _run_rows(
        self, states: Tensor, mixed: Tensor, log_decay: Tensor, strength: Tensor
    ) -> tuple[Tensor, Tensor]:
        # transformers puts a fused kernel behind this name, where one is installed.
        delta_rule = sys.modules[type(self.module).__module__].torch_chunk_gated_delta_rule
        return delta_rule(
            *self._split_heads(mixed),
            g=log_decay,
            beta=strength,
            chunk_size=min(mixed.shape[1], MAX_CHUNK_SIZE),
            initial_state=states,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )

    def _split_heads(self, mixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries, keys and values, each with one head for each head of the state."""
        layer = self.module
        query, key, value = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], -1)
        query = query.unflatten(-1, (layer.num_k_heads, -1))
        key = key.unflatten(-1, (layer.num_k_heads, -1))
        if (repeats := layer.num_v_heads // layer.num_k_heads) > 1:
            query = query.repeat_interleave(repeats, -2)
            key = key.repeat_interleave(repeats, -2)
        return query, key, value.unflatten(-1, (layer.num_v_heads, -1))


def _unit_length(vectors: Tensor) -> Tensor:
    return vectors * torch.rsqrt(vectors.square().sum(-1, keepdim=True) + 1e-6)


class _Levels:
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
