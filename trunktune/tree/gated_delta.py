"""Run the gated delta layers of Qwen3.5 and Qwen3-Next on a tree, level by level."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trunktune.tree.attention import Layout
from trunktune.tree.convolution import Convolution
from trunktune.tree.delta_rule import advance_one_chunk, advance_one_token
from trunktune.tree.levels import Levels
from trunktune.tree.recurrence import Forest

CHUNK_DEPTH = 32
"""On a CPU a level is one chunk of the delta rule."""
ACCELERATOR_DEPTH = 256
"""On an accelerator a call costs more than repeated nodes do, so its levels are deeper."""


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


def level_depth(device: torch.device) -> int:
    return CHUNK_DEPTH if device.type == "cpu" else ACCELERATOR_DEPTH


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
        depth = level_depth(states.device)
        advance = advance_one_chunk if depth <= CHUNK_DEPTH else self._advance_with_transformers
        plan: Levels = forest.plan(Levels, depth, states.device)
        mixed, log_decay, strength = (
            nodes.index_select(0, plan.nodes).unflatten(0, (-1, depth)) for nodes in inputs
        )
        # Padding neither decays a state nor writes to it, so a row ends in its last node's state.
        rows = (mixed, log_decay * plan.is_node, strength * plan.is_node)
        sizes = [len(parents) for parents in plan.parent_rows]
        levels = zip(*(tensor.split(sizes) for tensor in rows), strict=True)

        outputs = []
        exit_states = states.new_empty(len(forest.exits), *states.shape[1:])
        for parents, (exits, exit_rows), (level_mixed, *gates) in zip(
            plan.parent_rows, plan.exits, levels, strict=True
        ):
            starts = states.index_select(0, parents)
            level_outputs, states = advance(starts, *self._split_heads(level_mixed), *gates)
            outputs.append(level_outputs)
            exit_states[exits] = states.detach()[exit_rows]
        return torch.cat(outputs).flatten(0, 1).index_select(0, plan.places), exit_states

    def step(self, states: Tensor, *inputs: Tensor) -> Tensor:
        mixed, log_decay, strength = inputs
        return advance_one_token(states, *self._split_heads(mixed), log_decay, strength)

    def _advance_with_transformers(self, states: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        # transformers puts a fused kernel behind this name, where one is installed.
        delta_rule = sys.modules[type(self.module).__module__].torch_chunk_gated_delta_rule
        *heads, log_decay, strength = inputs
        return delta_rule(
            *heads,
            g=log_decay,
            beta=strength,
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
