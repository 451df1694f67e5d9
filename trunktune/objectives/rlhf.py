"""RLHF without a critic: each sampled answer is weighed against the others of its group."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trunktune.config import PromptConfig, TrainingConfig
from trunktune.data.conversation import Conversation
from trunktune.data.questions import Question
from trunktune.metrics.metric import Attempt
from trunktune.objectives.objective import Alignment, Logprobs, Loss, Records, Term
from trunktune.prompts.tokens import QUESTIONS, TokenizedRecords, Tokens
from trunktune.prompts.turns import Dropped, Turn
from trunktune.tree.merge import Example

if TYPE_CHECKING:
    from torch import Tensor

    from trunktune.prompts.encoding import EncodedChat


@dataclass(frozen=True, eq=False)
class Prompt(Example):
    """An example without a target, and the withheld answer's place in its conversation."""

    question: Question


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
            Prompt(example.ids, example.trained, Question(conversation, place))
            for example, place in zip(super().record(index), places, strict=True)
        ]


@dataclass(frozen=True)
class Group(Term):
    """The answers to one prompt, with a value of each kind for each."""

    rewards: Sequence[float]
    unfinished: Sequence[bool]
    reference: Sequence[float]


class PolicyGradient(Loss):
    measures = ("loss", "reward", "kl", "answer_tokens", "unfinished")
    watched = "reward"
    lower_is_better = False

    def begin(self, batches: Iterable[Records], count: int) -> None:
        self.policy.remember_start()
        questions = (prompt.question for batch in batches for prompt in _prompts(batch))
        self.policy.rewarder.check_references(questions)

    def weight(self, records: Records) -> float:
        return self.training.rlhf.group_size * sum(map(len, records))

    def terms(self, records: Records) -> Sequence[Term]:
        policy, size = self.policy, self.training.rlhf.group_size
        if not (prompts := [prompt for prompt in _prompts(records) for _ in range(size)]):
            return []
        answers = policy.sample([own.ids for own in prompts], self.training.rlhf.max_new_tokens)
        examples = [Example.of(p.ids, ids) for p, ids in zip(prompts, answers, strict=True)]
        with policy.as_at_start():
            reference = policy.logprobs(examples)
        questions = [prompt.question for prompt in prompts]
        attempts = [self._attempt(*pair) for pair in zip(questions, answers, strict=True)]
        rewards = policy.rewarder.rewards(questions, attempts).tolist()
        unfinished = [ids[-1] not in policy.format.stop_ids for ids in answers]
        groups = (slice(start, start + size) for start in range(0, len(examples), size))
        return [Group(examples[g], rewards[g], unfinished[g], reference[g]) for g in groups]

    def sums(self, logprobs: Logprobs, terms: Sequence[Group]) -> Sequence[Tensor]:
        settings, size = self.training.rlhf, self.training.rlhf.group_size
        policy = logprobs.of_examples.view(-1, size)
        rewards = policy.new_tensor([group.rewards for group in terms])
        unfinished = policy.new_tensor([group.unfinished for group in terms])
        kl = policy.detach() - policy.new_tensor([group.reference for group in terms])
        returns = rewards - settings.unfinished_penalty * unfinished - settings.kl_penalty * kl
        # Less the mean of the others. Nothing is divided by a spread, so equal returns give 0.
        advantages = (returns - returns.mean(1, keepdim=True)) * size / (size - 1)
        tokens = policy.new_tensor(len(logprobs.of_tokens))
        return [-(advantages * policy).sum(), rewards.sum(), kl.sum(), tokens, unfinished.sum()]

    def _attempt(self, question: Question, ids: Sequence[int]) -> Attempt:
        prompter, column = self.policy.prompter, self.policy.rewarder.config.source_column
        references = [] if question.answer.is_empty else [prompter.reference(question)]
        return Attempt.at(question, prompter.text_of(ids), references, column)


class Reinforcement(Alignment):
    name = "rlhf"
    loss = PolicyGradient
    purpose = "(by RLHF) to earn rewards on"
    default_metrics = ("reward",)
    needs_answers = False
    needs_rewards = True
    sample_titles = ("The policy's prompt {}",)

    def last_turns(self, chat: EncodedChat, index: int) -> list[Turn | Dropped]:
        prompt, start = chat.fit_prompt(index)
        if len(prompt) >= chat.encoder.config.max_length:
            return [Dropped("too_long", length=len(prompt) + 1)]
        if len(prompt) == 0:
            return [Dropped("empty_prompt")]
        loses_system = chat.loses_system(chat.conversation.history(index))
        return [
            Turn(index, prompt, np.empty(0, np.int32), len(prompt), None, start > 0, loses_system)
        ]

    def faults(self, training: TrainingConfig, prompt: PromptConfig) -> Iterator[str]:
        if training.lora is None:
            yield "rlhf needs LoRA, to hold its reference policy: keep training.lora."
        yield from super().faults(training, prompt)

    def records(self, tokens: Tokens, split: str) -> TokenizedRecords:
        return PromptRecords(tokens.path / split)

    def largest_term(self, training: TrainingConfig, longest_example: int) -> int:
        return longest_example + training.rlhf.group_size * training.rlhf.max_new_tokens

    def answer_limit(self, training: TrainingConfig) -> int | None:
        return training.rlhf.max_new_tokens


def _prompts(records: Records) -> list[Prompt]:
    return [example for record in records for example in record if isinstance(example, Prompt)]
