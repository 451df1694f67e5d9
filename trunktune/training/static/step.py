"""Give a training step the log-probabilities of captured passes, or else of ordinary ones."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from trunktune.training.static.captured_pass import CapturedPass, GradientBuffers
from trunktune.training.static.compiled_model import (
    CompiledModel,
    Compiler,
    compile_for_fixed_shapes,
)
from trunktune.training.static.padded_tree import PaddedTree
from trunktune.training.static.self_check import TOLERANCES, OrdinaryPass
from trunktune.training.static.sizes import Size, SizeChooser
from trunktune.tree.budget import Budget
from trunktune.tree.cuda_graph import GraphPool
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import TokenTree

logger = logging.getLogger(__name__)

TreeLogprobs = Callable[[TokenTree], Tensor]


class StaticStep:
    """Runs each pass at the size that `chooser` gives it. `dtype` is the one that autocast uses.

    A new size is checked against the ordinary pass before it adds to any gradient. After any
    failure, the rest of the run takes ordinary passes.
    """

    def __init__(
        self,
        model: Any,
        dtype: torch.dtype,
        budget: Budget,
        chooser: SizeChooser,
        compiler: Compiler = compile_for_fixed_shapes,
    ) -> None:
        self.model = model
        self.tolerance = TOLERANCES[dtype]
        self.budget = budget
        self.chooser = chooser
        self.compiler = compiler
        self.has_given_up = False
        self.passes: dict[Size, CapturedPass] = {}
        self._shared: _SharedByPasses | None = None

    @property
    def holds_memory(self) -> bool:
        return self._shared is not None

    @contextmanager
    def step(self, steps_left: int) -> Iterator[TreeLogprobs]:
        """Yield what takes the place of `token_logprobs` for one optimiser step.

        Each result must be given its backward pass, once, before the next is asked for.
        """
        with self.chooser.step(steps_left):
            yield self._token_logprobs

    def give_up(self, reason: str) -> None:
        """Free the graphs' memory, and take ordinary passes from now on."""
        logger.warning(
            f"The static step is switched off, because {reason}. Training goes on with ordinary "
            "steps, which are slower."
        )
        self.has_given_up = True
        self.passes = {}
        self._shared = None
        gc.collect()  # The allocator takes a pool's memory back once it needs it.

    def _token_logprobs(self, tree: TokenTree) -> Tensor:
        size = self._size_for(tree)
        if size and (problem := self._prepare(size, tree)):
            self.give_up(problem)
        if size is None or self._shared is None:
            return token_logprobs(self.model, tree)
        self._shared.gradients.attach()
        logprobs = self.passes[size].forward(tree).requires_grad_()
        logprobs.register_hook(self.passes[size].backward)
        return logprobs

    def _size_for(self, tree: TokenTree) -> Size | None:
        needed = Size.of(tree)
        # Only the ordinary pass can compute a long answer's logits in chunks.
        if self.has_given_up or needed.targets > self.budget.targets:
            return None
        return self.chooser.choose(needed, self.passes)

    def _prepare(self, size: Size, tree: TokenTree) -> str | None:
        """Make sure that there is a pass of this size which can be trusted, or return why not."""
        if self._shared and self._shared.weights_have_moved():
            return "the weights have moved in memory"
        if size in self.passes:
            return None
        logger.info(f"Compiling the step for {size.tokens} tokens and {size.targets} targets.")
        try:
            difference = self._add_pass(size, tree)
        except Exception as error:  # Compilers and devices fail in many ways.
            first_line = str(error).strip().partition("\n")[0]
            return f"compiling or capturing it failed ({type(error).__name__}: {first_line})"
        if difference <= self.tolerance:  # This is false for NaN, as it must be.
            return None
        return f"its results differ from an ordinary step's by {difference:.1%}"

    def _add_pass(self, size: Size, tree: TokenTree) -> float:
        """Capture a pass, and return how far it is from the ordinary one.

        It is captured before the tree is loaded, so the check also shows that it reads its buffers.
        """
        self._shared = shared = self._shared or _SharedByPasses(self.model, self.compiler)
        shared.gradients.detach()
        totals = shared.gradients.totals
        ordinary = OrdinaryPass.run(self.model, shared.gradients.weights, tree)
        windows = {None, getattr(self.model.config.get_text_config(), "sliding_window", None)}
        buffers = PaddedTree(size, windows, self.model.device)
        self.passes[size] = CapturedPass(shared.model, buffers, totals, shared.pool)
        return ordinary.difference_from(self.passes[size], totals)


class _SharedByPasses:
    def __init__(self, model: Any, compiler: Compiler) -> None:
        self.model = CompiledModel(model, compiler)
        self.pool = GraphPool(model.device)
        self.weights = list(model.parameters())
        self.gradients = GradientBuffers([each for each in self.weights if each.requires_grad])
        self.addresses = self._addresses()

    def weights_have_moved(self) -> bool:
        """A graph reads fixed addresses, so it sees only updates that are made in place."""
        return self._addresses() != self.addresses

    def _addresses(self) -> list[int]:
        return [weight.data_ptr() for weight in self.weights]
