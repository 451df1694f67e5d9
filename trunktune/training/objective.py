"""What the trainer needs from a way of training."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from trunktune.tree.merge import Example, TokenTree

Records = Sequence[Sequence[Example]]


@dataclass(frozen=True)
class Term:
    """One summand of a loss, with the examples that it needs in the same tree."""

    examples: Sequence[Example]


class Objective(ABC):
    """A step's loss is the sum over its terms, divided by the weight of all its records.

    So neither the split into trees nor the split over processes changes the gradient.
    """

    measures: ClassVar[tuple[str, ...]] = ("loss",)
    """The names of what `sums` returns, beginning with `loss`."""
    watched: ClassVar[str] = "loss"
    """The measure by which validation ranks checkpoints."""

    def begin(self, model: nn.Module, batches: Iterable[Records], count: int) -> None:  # noqa: B027
        """Sees the starting model, and the `count` batches that this process will be given."""

    @abstractmethod
    def weight(self, records: Records) -> float: ...

    @abstractmethod
    def terms(self, model: nn.Module, records: Records) -> Sequence[Term]: ...

    @abstractmethod
    def sums(self, logprobs: Tensor, tree: TokenTree, terms: Sequence[Term]) -> Tensor: ...


def example_sums(logprobs: Tensor, tree: TokenTree) -> Tensor:
    """The log-probability of each example's whole target."""
    parts = logprobs.split([example.target_count for example in tree.examples])
    return torch.stack([part.sum() for part in parts])
