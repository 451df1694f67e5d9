"""Supervised training: the mean negative log-probability of a step's target tokens."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from trunktune.training.objective import Term
from trunktune.tree.merge import Example, TokenTree


class Supervised:
    measures: ClassVar[tuple[str, ...]] = ("loss",)

    def weight(self, records: Sequence[Sequence[Example]]) -> float:
        return sum(example.target_count for record in records for example in record)

    def terms(self, model: nn.Module, records: Sequence[Sequence[Example]]) -> Sequence[Term]:
        return [Term([example]) for record in records for example in record]

    def sums(self, logprobs: Tensor, tree: TokenTree, terms: Sequence[Term]) -> Tensor:
        return -logprobs.sum()[None]
