"""Capture the forward and the backward pass of one size, and gather their gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call

from trunktune.runtime.private.torch_internals import add_to_each, zero_each
from trunktune.training.static.compiled_model import CompiledModel
from trunktune.training.static.padded_tree import PaddedTree
from trunktune.tree.cuda_graph import GraphPool
from trunktune.tree.merge import TokenTree


class GradientBuffers:
    """The tensors that every backward graph adds to. They serve as the weights' `grad`."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = weights
        self.totals = [torch.zeros_like(weight) for weight in weights]

    def attach(self) -> None:
        """Make the buffers the weights' gradients, and keep what earlier passes have added up."""
        unset = []
        for weight, total in zip(self.weights, self.totals, strict=True):
            if weight.grad is None:
                unset.append(total)
            elif weight.grad is not total:
                total.copy_(weight.grad)
            weight.grad = total
        zero_each(unset)

    def detach(self) -> None:
        """Move the weights' gradients out of the buffers, so that a trial can write to those."""
        for weight, total in zip(self.weights, self.totals, strict=True):
            if weight.grad is total:
                weight.grad = total.clone()


class CapturedPass:
    """Two graphs, between which the objective computes its loss from the log-probabilities.

    The activations lie in the pool's shared memory, so `backward` must follow `forward` before any
    other pass starts. Making an instance compiles the model, and leaves junk in `totals`.
    """

    def __init__(
        self, model: CompiledModel, tree: PaddedTree, totals: list[Tensor], pool: GraphPool
    ) -> None:
        self.tree = tree
        self.grad_logprobs = torch.zeros(tree.size.targets, device=tree.device)
        halves = _Halves(model, tree, self.grad_logprobs, totals)
        # Compiling and tuning the kernels waits for the device, so it cannot be part of a capture.
        # The `kernels` package changes a global in the first pass, so a second may compile again.
        for _ in range(2):
            halves.forward()
            halves.backward()
        self._replay_forward = pool.capture(halves.forward, warmups=0)
        self._replay_backward = pool.capture(halves.backward, warmups=0)

    def forward(self, tree: TokenTree) -> Tensor:
        self.tree.load(tree)
        return self._replay_forward()[: len(tree.target_nodes)].clone()

    def backward(self, grad_logprobs: Tensor) -> None:
        """Add to `totals` the gradients that follow from those of the log-probabilities."""
        self.grad_logprobs.zero_()[: len(grad_logprobs)].copy_(grad_logprobs)
        self._replay_backward()


class _Halves:
    """The two functions that are captured, and the autograd graph that one hands to the other."""

    def __init__(
        self, model: CompiledModel, tree: PaddedTree, grad_logprobs: Tensor, totals: list[Tensor]
    ) -> None:
        self.model = model
        self.tree = tree
        self.grad_logprobs = grad_logprobs
        self.totals = totals
        self.handed_over: list[tuple[Tensor, list[Tensor]]] = []

    @torch.enable_grad()
    def forward(self) -> Tensor:
        # Autograd ties a weight to the stream on which it was first used, and a capture must not
        # touch another stream. So the pass reads new parameters, which share the weights' memory.
        aliases: dict[str, Tensor] = {
            name: nn.Parameter(weight.detach())
            for name, weight in self.model.named_parameters()
            if weight.requires_grad
        }
        logprobs = functional_call(self.model, aliases, (self.tree,))
        self.handed_over = [(logprobs, list(aliases.values()))]
        return logprobs.detach()

    def backward(self) -> None:
        logprobs, aliases = self.handed_over.pop()
        grads = torch.autograd.grad(logprobs, aliases, self.grad_logprobs, materialize_grads=True)
        add_to_each(self.totals, grads)
