"""Compare a captured pass with the ordinary one on a real tree, before it is trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from trunktune.runtime.private.torch_internals import zero_each
from trunktune.training.static.captured_pass import CapturedPass
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import TokenTree

TOLERANCES = {torch.float32: 0.005, torch.float16: 0.03, torch.bfloat16: 0.15}
"""Compiled layers round in other places than ordinary ones. A wrong mask or a stale buffer changes
the gradient by about its whole size."""
LOSS_SCALE = 256
"""As in training, this keeps float16's small gradients from being rounded to zero."""


@dataclass(frozen=True)
class OrdinaryPass:
    """What the ordinary step computes for a tree, under a loss that weighs each target apart."""

    tree: TokenTree
    grad_logprobs: Tensor
    logprobs: Tensor
    grads: Sequence[Tensor]

    @classmethod
    def run(cls, model: nn.Module, weights: Sequence[Tensor], tree: TokenTree) -> "OrdinaryPass":
        """Run the pass without touching the weights' own gradients."""
        # The gradient of targets that the model has learnt is small, and much of it is rounding.
        # Halving their ids gives other tokens, which are sure to be in the vocabulary.
        tree = replace(tree, target_tokens=tree.target_tokens // 2)
        logprobs = token_logprobs(model, tree)
        shares = torch.linspace(0.5, 1.5, len(logprobs), device=logprobs.device) / len(logprobs)
        grad_logprobs = LOSS_SCALE * shares
        grads = torch.autograd.grad(logprobs, weights, grad_logprobs, materialize_grads=True)
        return cls(tree, grad_logprobs, logprobs.detach(), grads)

    def difference_from(self, captured: CapturedPass, totals: list[Tensor]) -> float:
        """Return the relative error of the gradients or of the log-probabilities, if greater."""
        zero_each(totals)
        logprobs = captured.forward(self.tree)
        captured.backward(self.grad_logprobs)
        errors = [_relative_error(totals, self.grads), _relative_error([logprobs], [self.logprobs])]
        return float(torch.stack(errors).max())  # Unlike Python's `max`, this keeps a NaN.


def _relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> Tensor:
    pairs = list(zip(found, expected, strict=True))
    errors = torch.stack([torch.dist(ours.float(), theirs.float()) for ours, theirs in pairs])
    sizes = torch.stack([theirs.float().norm() for _, theirs in pairs])
    return errors.norm() / sizes.norm()
