"""Compute a model's LoRA updates in few kernels, in a form that torch can compile.

Projections that read the same input get their updates from one pair of products. The factors are
joined, scaled and cast for all layers at once, as doing so in each layer takes hundreds of kernels.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trunktune.runtime.private.peft_internals import active_factors, is_plain_lora

_SAME_INPUT_AS = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}

Group = Sequence[Any]
"""The LoRA layers of one module that are expected to read the same input."""


def joined_attributes(layers: Sequence[nn.Module]) -> dict[nn.Module, dict[str, Any]]:
    """Return the attributes to give each plain LoRA projection in the layers, for one pass."""
    groups_by_shape = defaultdict(list)
    for layer in layers:
        for group in _groups(layer):
            factors = map(_factors, group)
            shape = tuple((down.shape, up.shape, scale) for down, up, scale in factors)
            groups_by_shape[shape].append(group)

    attributes = {}
    for groups in groups_by_shape.values():
        for group, down, up in zip(groups, *_join_factors(groups), strict=True):
            updates = _Updates(down, up, [projection.out_features for projection in group])
            for index, projection in enumerate(group):
                attributes[projection] = {
                    # With a closure or a `partial`, torch would compile each layer and pass anew.
                    "forward": MethodType(_project, projection),
                    "group_updates": updates,
                    "index_in_group": index,
                }
    return attributes


def _groups(layer: nn.Module) -> Iterator[Group]:
    for parent in layer.modules():
        groups = defaultdict(list)
        for name, child in parent.named_children():
            if is_plain_lora(child) and active_factors(child):
                groups[_SAME_INPUT_AS.get(name, name)].append(child)
        yield from groups.values()


def _factors(projection: Any) -> tuple[Tensor, Tensor, float]:
    factors = active_factors(projection)
    assert factors
    return factors


def _join_factors(groups: Sequence[Group]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Return each group's stacked `down` factors, and its `up` factors as a block diagonal."""
    downs = []
    ups = []
    for like_projections in zip(*groups, strict=True):
        like_downs, like_ups, scales = zip(*map(_factors, like_projections), strict=True)
        downs.append(torch.stack(like_downs))
        ups.append(torch.stack(like_ups) * scales[0])

    total_rank = sum(up.shape[-1] for up in ups)
    blocks = []
    start = 0
    for up in ups:
        end = start + up.shape[-1]
        blocks.append(functional.pad(up, (start, total_rank - end)))
        start = end
    dtype = groups[0][0].base_layer.weight.dtype
    return torch.cat(downs, 1).to(dtype).unbind(), torch.cat(blocks, 1).to(dtype).unbind()


class _Updates:
    """The first projection of a group computes all the updates, and the others collect theirs."""

    def __init__(self, down: Tensor, up: Tensor, widths: list[int]) -> None:
        self.down = down
        self.up = up
        self.widths = widths
        self.waiting: dict[int, tuple[Tensor, Tensor]] = {}

    def take(self, index: int, inputs: Tensor) -> Tensor:
        if index in self.waiting:
            expected_inputs, update = self.waiting.pop(index)
            if expected_inputs is inputs:
                return update
        low_rank = functional.linear(inputs.to(self.down.dtype), self.down)
        updates = functional.linear(low_rank, self.up).split(self.widths, -1)
        for later in range(index + 1, len(updates)):
            self.waiting[later] = (inputs, updates[later])
        return updates[index]


def _project(projection: Any, inputs: Tensor) -> Tensor:
    base = projection.base_layer
    outputs = functional.linear(inputs.to(base.weight.dtype), base.weight, base.bias)
    return outputs + projection.group_updates.take(projection.index_in_group, inputs)
