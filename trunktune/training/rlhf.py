"""RLHF without a critic: each sampled answer is weighed against the others of its group."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trunktune.config import RlhfSettings
from trunktune.data.conversation import Conversation
from trunktune.evaluation.items import Answer
from trunktune.evaluation.prompter import Prompter
from trunktune.evaluation.rewards import Rewarder
from trunktune.models.adapters import trainable_weights
from trunktune.models.hardware import Memory
from trunktune.prompts.tokens import QUESTIONS, TokenizedRecords
from trunktune.training.objective import Objective, Records, Term, example_sums
from trunktune.tree.budget import Budget
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.logprobs import example_logprobs
from trunktune.tree.merge import Example, TokenTree


@dataclass(frozen=True, eq=False)
class Prompt(Example):
    """An example without a target, and the withheld answer's place in its conversation."""

    question: Answer


class PromptRecords(TokenizedRecords):
    def __init__(self, stem: Path) -> None:
        super().__init__(stem)
        with stem.with_suffix(QUESTIONS).open("rb") as file:
            self.line_starts = [0, *accumulate(map(len, file))]

    def record(self, index: int) -> list[Example]:
        with self.stem.with_suffix(QUESTIONS).open("rb") as file:
            file.seek(self.line_starts[index])
            stored, places = json.loads(file.readline())
        conversation = Conversation.from_json(stored)
        return [
            Prompt(example.ids, example.trained, Answer(conversation, place))
            for example, place in zip(super().record(index), places, strict=True)
        ]


@dataclass(frozen=True)
class Group(Term):
    """The answers to one prompt, with a value of each kind for each."""

    rewards: Tensor
    unfinished: Tensor
    reference: Tensor


class Reinforcement(Objective):
    measures = ("loss", "reward", "kl", "answer_tokens", "unfinished")
    watched = "reward"

    def __init__(
        self, settings: RlhfSettings, budget: Budget, prompter: Prompter, rewarder: Rewarder
    ) -> None:
        self.settings, self.budget = settings, budget
        self.prompter, self.rewarder = prompter, rewarder
        self.frozen: dict[str, Tensor] = {}

    def begin(self, model: nn.Module, batches: Iterable[Records], count: int) -> None:
        self.frozen = {name: own.detach().clone() for name, own in trainable_weights(model).items()}
        self.rewarder.check_references(p.question for batch in batches for p in _prompts(batch))

    def weight(self, records: Records) -> float:
        return self.settings.group_size * sum(map(len, records))

    def terms(self, model: Any, records: Records) -> Sequence[Term]:
        size, was_training = self.settings.group_size, model.training
        if not (prompts := [prompt for prompt in _prompts(records) for _ in range(size)]):
            return []
        answers = self.sample(model.eval(), prompts)
        examples = [Example.of(p.ids, ids) for p, ids in zip(prompts, answers, strict=True)]
        with self._as_reference(model):
            reference = torch.stack(
                [p.sum() for p in example_logprobs(model, examples, self.budget)]
            )
        model.train(was_training)

        questions, column = [p.question for p in prompts], self.rewarder.config.source_column
        items = [
            self.prompter.scored(self.prompter.text_of(ids), [question], column)
            for question, ids in zip(questions, answers, strict=True)
        ]
        rewards = reference.new_tensor(self.rewarder.rewards(questions, items))
        stops = self.prompter.encoder.stop_ids
        unfinished = reference.new_tensor([ids[-1] not in stops for ids in answers])
        groups = (slice(start, start + size) for start in range(0, len(examples), size))
        return [Group(examples[g], rewards[g], unfinished[g], reference[g]) for g in groups]

    def sample(self, model: Any, prompts: Sequence[Prompt]) -> list[list[int]]:
        """From the policy itself: with another temperature the gradient would be biased."""
        stops, limit = self.prompter.encoder.stop_ids, self.settings.max_new_tokens
        decoding = Decoding(stops, limit, 1.0, Memory(model).cache_tokens())
        return generate(model, [prompt.ids for prompt in prompts], decoding)

    def sums(self, logprobs: Tensor, tree: TokenTree, terms: Sequence[Term]) -> Tensor:
        settings, size = self.settings, self.settings.group_size
        rewards, unfinished, reference = (
            torch.stack([getattr(group, name) for group in terms])
            for name in ("rewards", "unfinished", "reference")
        )
        policy = example_sums(logprobs, tree).view(-1, size)
        kl = policy.detach() - reference
        returns = rewards - settings.unfinished_penalty * unfinished - settings.kl_penalty * kl
        # Less the mean of the others. Nothing is divided by a spread, so equal returns give 0.
        advantages = (returns - returns.mean(1, keepdim=True)) * size / (size - 1)
        tokens = logprobs.new_tensor(len(logprobs))
        loss = -(advantages * policy).sum()
        return torch.stack([loss, rewards.sum(), kl.sum(), tokens, unfinished.sum()])

    @contextmanager
    def _as_reference(self, model: nn.Module) -> Iterator[None]:
        """Switching the adapter off would give the base model, not the one that we started from."""

        def swap() -> None:
            for name, weight in trainable_weights(model).items():
                weight.data, self.frozen[name] = self.frozen[name], weight.data
            torch.clear_autocast_cache()

        swap()
        try:
            yield
        finally:
            swap()


def _prompts(records: Records) -> list[Prompt]:
    return [example for record in records for example in record if isinstance(example, Prompt)]
