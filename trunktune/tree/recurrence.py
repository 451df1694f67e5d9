"""Carry a state from each node to its children, for layers that mix tokens without attention."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from trunktune.tree.merge import Indices, TokenTree


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of a tree, or of one part of it, as a recurrence needs them.

    An *entry* is a node before the part with a child in it, or -1 for what precedes the whole tree.
    `entries` holds their numbers in the tree. All other numbers count within the part: `parents`
    has each node's parent, and a negative one indexes `entries` from the end. `exits` are the nodes
    whose states the caller wants.
    """

    parents: Indices
    entries: Indices
    exits: Indices
    _plans: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, tree: TokenTree, part: range, exits: Indices | None = None) -> "Forest":
        """Take `part` of the tree. `exits` are given here by their numbers in the tree."""
        tree_parents = tree.parents[part.start : part.stop]
        is_root = tree_parents < part.start
        entries, entry_of_root = np.unique(tree_parents[is_root], return_inverse=True)
        parents = tree_parents - part.start
        parents[is_root] = entry_of_root - len(entries)
        return cls(parents, entries, np.empty(0, np.int64) if exits is None else exits - part.start)

    def plan(self, make_plan: Callable[..., Any], *settings: Any) -> Any:
        """Return `make_plan(self, *settings)`, which is computed once for all layers."""
        key = (make_plan, *settings)
        if key not in self._plans:
            self._plans[key] = make_plan(self, *settings)
        return self._plans[key]


class Recurrence(Protocol):
    """A computation whose output at a token depends on the earlier ones only through a state.

    It is hashable, because a cache keeps its states under it.
    """

    @property
    def module(self) -> nn.Module:
        """The layer that it belongs to."""

    def empty_state(self, inputs: Tensor) -> Tensor:
        """Return the state before the first token."""

    def scan(self, forest: Forest, states: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Take the entries' states and the nodes' inputs; return outputs and the exits' states."""

    def step(self, states: Tensor, *inputs: Tensor) -> Tensor:
        """Take one token for each row of `states`, update those in place, and return outputs."""


class TreeLayout:
    """The base of the layouts that read a tree, which differ only in how they attend."""

    def __init__(self, tree: TokenTree, device: torch.device, part: slice = slice(None)) -> None:
        self.tree = tree
        self.device = device
        self.part = range(len(tree.tokens))[part]
        self._forest: Forest | None = None

    def recur(self, recurrence: Recurrence, *inputs: Tensor) -> Tensor:
        """Run a recurrence over a whole tree. Only a cache has the states that a part needs."""
        self._forest = self._forest or Forest.of(self.tree, self.part)
        return recurrence.scan(self._forest, recurrence.empty_state(inputs[0])[None], *inputs)[0]
