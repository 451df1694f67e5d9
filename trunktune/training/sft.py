"""Supervised training: the mean negative log-probability of a step's target tokens."""

from collections.abc import Sequence

from torch import Tensor, nn

from trunktune.training.objective import Objective, Records, Term
from trunktune.tree.merge import TokenTree


class Supervised(Objective):
    def weight(self, records: Records) -> float:
        return sum(example.target_count for record in records for example in record)

    def terms(self, model: nn.Module, records: Records) -> Sequence[Term]:
        return [Term([example]) for record in records for example in record]

    def sums(self, logprobs: Tensor, tree: TokenTree, terms: Sequence[Term]) -> Tensor:
        return -logprobs.sum()[None]
