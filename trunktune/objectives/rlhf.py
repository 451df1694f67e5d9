"""RLHF without a critic compares each sampled answer with the others for the same prompt."""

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
from trunktune.objectives.reward_watch import RewardWatch
from trunktune.prompts.tokens import QUESTIONS_SUFFIX, TokenizedRecords, Tokens
from trunktune.prompts.turns import Dropped, Turn
from trunktune.tree.merge import Example

if TYPE_CHECKING:
    from torch import Tensor

    from trunktune.objectives.policy import Policy
    from trunktune.prompts.encoding import EncodedChat


@dataclass(frozen=True, eq=False)
class PromptExample(Example):
    """An example with no target. `question` locates the withheld answer in its conversation."""

    question: Question


class PromptRecords(TokenizedRecords):
    """Reads each record's prompts from disk, with the conversation that the rewards need."""

    def __init__(self, stem: Path) -> None:
        super().__init__(stem)
        with stem.with_suffix(QUESTIONS_SUFFIX).open("rb") as file:
            self.line_starts = [0, *accumulate(map(len, file))]

    def record(self, index: int) -> list[Example]:
        with self.stem.with_suffix(QUESTIONS_SUFFIX).open("rb") as file:
            file.seek(self.line_starts[index])
            conversation_json, answer_indices = json.loads(file.readline())
        conversation = Conversation.from_json(conversation_json)
        return [
            PromptExample(example.ids, example.trained, Question(conversation, answer_index))
            for example, answer_index in zip(super().record(index), answer_indices, strict=True)
        ]


@dataclass(frozen=True)
class AnswerGroup(Term):
    """A group holds the sampled answers to one prompt. Each field has a value for each answer."""

    rewards: Sequence[float]
    unfinished: Sequence[bool]
    reference_logprobs: Sequence[float]


class PolicyGradient(Loss):
    """REINFORCE with a leave-one-out baseline and a KL penalty."""

    measures = ("loss", "reward", "kl", "answer_tokens", "unfinished")
    watched = "reward"
    lower_is_better = False

    def __init__(self, training: TrainingConfig, policy: Policy) -> None:
        super().__init__(training, policy)
        self._watch = RewardWatch(training.rlhf.group_size)

    def prepare(self, batches: Iterable[Records], batch_count: int) -> None:
        if self.policy.shows_progress:
            self._watch.report_within(batch_count - 1)  # The last batch is the validation set.
        self.policy.freeze_reference()
        questions = (prompt.question for batch in batches for prompt in _prompts_in(batch))
        self.policy.rewarder.check_references(questions)

    def weight(self, records: Records) -> float:
        return self.training.rlhf.group_size * sum(map(len, records))

    def terms(self, records: Records) -> Sequence[Term]:
        """Sample and score a group of answers for each prompt."""
        policy = self.policy
        settings = self.training.rlhf
        prompts = [prompt for prompt in _prompts_in(records) for _ in range(settings.group_size)]
        if not prompts:
            return []
        answers = policy.sample([prompt.ids for prompt in prompts], settings.max_new_tokens)
        rollouts = list(zip(prompts, answers, strict=True))
        examples = [Example.of(prompt.ids, answer) for prompt, answer in rollouts]
        with policy.using_reference():
            reference = policy.logprobs(examples)
        questions = [prompt.question for prompt in prompts]
        attempts = [self._attempt(prompt, answer) for prompt, answer in rollouts]
        part_rewards = policy.rewarder.part_rewards(questions, attempts)
        self._watch.observe(policy.rewarder.config.parts, part_rewards, attempts)
        rewards = policy.rewarder.weighted_sum(part_rewards).tolist()
        unfinished = [answer[-1] not in policy.format.stop_ids for answer in answers]

        groups = []
        for start in range(0, len(examples), settings.group_size):
            span = slice(start, start + settings.group_size)
            group = AnswerGroup(examples[span], rewards[span], unfinished[span], reference[span])
            groups.append(group)
        return groups

    def sums(self, logprobs: Logprobs, terms: Sequence[AnswerGroup]) -> Sequence[Tensor]:
        settings = self.training.rlhf
        group_size = settings.group_size
        answer_logprobs = logprobs.of_examples.view(-1, group_size)
        as_tensor = logprobs.constant
        rewards = as_tensor([group.rewards for group in terms])
        unfinished = as_tensor([group.unfinished for group in terms])
        kl = answer_logprobs.detach() - as_tensor([group.reference_logprobs for group in terms])
        returns = rewards - settings.unfinished_penalty * unfinished - settings.kl_penalty * kl
        # An advantage is the return minus the mean of the other returns in its group. It is not
        # divided by their standard deviation, so equal returns give zero.
        advantages = (returns - returns.mean(1, keepdim=True)) * group_size / (group_size - 1)
        loss = -(advantages * answer_logprobs).sum()
        answer_tokens = as_tensor(len(logprobs.of_tokens))
        return [loss, rewards.sum(), kl.sum(), answer_tokens, unfinished.sum()]

    def _attempt(self, prompt: PromptExample, answer: Sequence[int]) -> Attempt:
        """Decode a sampled answer, and add the withheld answer as its reference if there is one."""
        prompter = self.policy.prompter
        question = prompt.question
        source_column = self.policy.rewarder.config.source_column
        references = [] if question.answer.is_empty else [prompter.reference(question)]
        reply = prompter.parse(prompt.ids, answer)
        return Attempt.from_question(
            question, reply.text, references, source_column, reply.reasoning
        )


class Reinforcement(Alignment):
    """The `rlhf` objective withholds each last answer, and rewards those that the model samples."""

    name = "rlhf"
    loss = PolicyGradient
    purpose = "(by RLHF) to earn rewards on"
    default_metrics = ("reward",)
    needs_answers = False
    needs_rewards = True
    sample_titles = ("The policy's prompt {}",)

    def encode_last_answer(self, chat: EncodedChat, index: int) -> list[Turn | Dropped]:
        prompt, history_start = chat.fit_prompt(index)
        if len(prompt) >= chat.encoder.config.max_length:
            return [Dropped("too_long", length=len(prompt) + 1)]
        if len(prompt) == 0:
            return [Dropped("empty_prompt")]
        no_target = np.empty(0, np.int32)
        is_truncated = history_start > 0
        loses_system = chat.loses_system(chat.conversation.history(index))
        return [Turn(index, prompt, no_target, len(prompt), None, is_truncated, loses_system)]

    def config_problems(self, training: TrainingConfig, prompt: PromptConfig) -> Iterator[str]:
        if training.lora is None:
            yield (
                "rlhf needs LoRA, because its reference policy is a copy of the starting adapter. "
                "Remove `training.lora: null`."
            )
        yield from super().config_problems(training, prompt)

    def records(self, tokens: Tokens, split: str) -> TokenizedRecords:
        return PromptRecords(tokens.path / split)

    def max_term_tokens(self, training: TrainingConfig, longest_example: int) -> int:
        return longest_example + training.rlhf.group_size * training.rlhf.max_new_tokens

    def answer_limit(self, training: TrainingConfig) -> int | None:
        return training.rlhf.max_new_tokens


def _prompts_in(records: Records) -> list[PromptExample]:
    examples = (example for record in records for example in record)
    return [example for example in examples if isinstance(example, PromptExample)]
