"""Direct preference optimisation. A record's examples are chosen and rejected by turns."""

import hashlib
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from trunktune.config import DpoSettings
from trunktune.progress import progress
from trunktune.training.objective import Objective, Records, Term, example_sums
from trunktune.tree.budget import Budget
from trunktune.tree.logprobs import example_logprobs
from trunktune.tree.merge import Example, TokenTree


class Preference(Objective):
    measures = ("loss", "margin", "accuracy")

    def __init__(self, settings: DpoSettings, budget: Budget, shows_progress: bool = True) -> None:
        self.beta, self.budget, self.shows_progress = settings.beta, budget, shows_progress
        self.reference: dict[bytes, float] = {}

    def begin(self, model: nn.Module, batches: Iterable[Records], count: int) -> None:
        """The starting model is the reference. Its numbers are kept, so it need not be."""
        with progress("The reference model", count, self.shows_progress) as advance:
            for records in batches:
                keyed = {_key(example): example for record in records for example in record}
                new = {key: example for key, example in keyed.items() if key not in self.reference}
                found = example_logprobs(model, list(new.values()), self.budget)
                self.reference.update(zip(new, (float(own.sum()) for own in found), strict=True))
                advance()

    def weight(self, records: Records) -> float:
        return sum(len(record) for record in records) / 2

    def terms(self, model: nn.Module, records: Records) -> Sequence[Term]:
        return [Term(own[at : at + 2]) for own in records for at in range(0, len(own), 2)]

    def sums(self, logprobs: Tensor, tree: TokenTree, terms: Sequence[Term]) -> Tensor:
        reference = logprobs.new_tensor([self.reference[_key(e)] for e in tree.examples])
        gains = example_sums(logprobs, tree) - reference
        margins = self.beta * (gains[::2] - gains[1::2])
        losses = -nn.functional.logsigmoid(margins)
        return torch.stack([losses.sum(), margins.sum(), (margins > 0).sum()])


def _key(example: Example) -> bytes:
    return hashlib.blake2b(example.ids.tobytes() + example.trained.tobytes()).digest()[:16]
