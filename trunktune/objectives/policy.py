"""The policy gives a loss access to the model in training, outside the trainer's own passes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from trunktune.config import RewardSettings
from trunktune.metrics.rewarder import Rewarder
from trunktune.models.adapters import trainable_weights
from trunktune.models.memory_budget import Memory
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.prompt_format import PromptFormat
from trunktune.prompts.prompter import Prompter
from trunktune.tree.budget import Budget
from trunktune.tree.generation import Decoding, context_length, generate
from trunktune.tree.logprobs import example_logprobs
from trunktune.tree.merge import Example, Ids


@dataclass
class Policy:
    """A policy scores examples and samples answers with the model that is being trained."""

    model: Any
    budget: Budget
    format: PromptFormat
    rewards: RewardSettings | None = None
    shows_progress: bool = False
    _reference_weights: dict[str, Tensor] = field(default_factory=dict, init=False)

    @cached_property
    def prompter(self) -> Prompter:
        return Prompter(Encoder(self.format), context_length(self.model))

    @cached_property
    def rewarder(self) -> Rewarder:
        assert self.rewards
        return Rewarder(self.rewards, self.model.device)

    def logprobs(self, examples: Sequence[Example]) -> list[float]:
        """Return the log-probability of each example's target, without gradients or dropout."""
        with self._eval_mode():
            per_token = example_logprobs(self.model, examples, self.budget)
        sums = [logprobs.sum() for logprobs in per_token]
        return torch.stack(sums).tolist() if sums else []

    def sample(self, prompts: Sequence[Ids], max_new_tokens: int) -> list[list[int]]:
        temperature = 1.0  # Any other temperature would bias the policy gradient.
        cache_tokens = Memory(self.model).cache_tokens()
        decoding = Decoding(
            self.format.stop_ids, max_new_tokens, temperature, cache_tokens, self.budget.tokens
        )
        with self._eval_mode():
            return generate(self.model, prompts, decoding)

    def freeze_reference(self) -> None:
        """Copy the current trainable weights, for `using_reference` to swap in later."""
        weights = trainable_weights(self.model)
        self._reference_weights = {
            name: weight.detach().clone() for name, weight in weights.items()
        }

    @contextmanager
    def using_reference(self) -> Iterator[None]:
        """Run the model with the weights that `freeze_reference` copied.

        Switching the adapter off would give the base model, which is not the starting model when
        a run continues an adapter.
        """
        self._swap_weights()
        try:
            yield
        finally:
            self._swap_weights()

    def _swap_weights(self) -> None:
        reference = self._reference_weights
        for name, weight in trainable_weights(self.model).items():
            weight.data, reference[name] = reference[name], weight.data
        torch.clear_autocast_cache()

    @contextmanager
    def _eval_mode(self) -> Iterator[None]:
        was_training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(was_training)
