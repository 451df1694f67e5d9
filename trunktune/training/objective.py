"""What the trainer needs from a way of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from torch import Tensor, nn

from trunktune.tree.merge import Example, TokenTree


@dataclass(frozen=True)
class Term:
    """One summand of a loss, with the examples that it needs in the same tree."""

    examples: Sequence[Example]


class Objective(Protocol):
    """A step's loss is the sum over its terms, divided by the weight of all its records.

    So neither the split into trees nor the split over processes changes the gradient.
    """

    measures: ClassVar[tuple[str, ...]]
    """The names of what `sums` returns, beginning with `loss`."""

    def weight(self, records: Sequence[Sequence[Example]]) -> float: ...

    def terms(self, model: nn.Module, records: Sequence[Sequence[Example]]) -> Sequence[Term]: ...

    def sums(self, logprobs: Tensor, tree: TokenTree, terms: Sequence[Term]) -> Tensor: ...
