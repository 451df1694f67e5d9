"""A local model as a contender: its answers under a fair token limit, and its losses."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np

from trunktune.answers.decoding import Reply
from trunktune.contenders.completer import Completer, reference_text
from trunktune.contenders.local_model import (
    TOKEN_LIMIT_WITHOUT_REFERENCES,
    LocalModel,
    token_limit_for,
)
from trunktune.data.leakage import TrainedPrompts
from trunktune.data.questions import Item, Question
from trunktune.models.memory_budget import Memory, explain_out_of_memory
from trunktune.runtime.progress import progress
from trunktune.tree.logprobs import example_logprobs
from trunktune.tree.merge import Example, Ids

RECORDS_FOR_TOKEN_FREQUENCIES = 5000


@dataclass(frozen=True)
class TokenBudget:
    """The tokens that a contender gets beyond the evaluation's own limit.

    Reasoning does not count against that limit, and neither does fixed text that today's answers
    lack. An answer that was truncated because of either is generated again, with enough room for
    the contender's `longest_answer` in training. A stored model never gets more than its own
    `token_limit`, which is all that it has when it is served.
    """

    min_limit: int = 0
    longest_answer: int = 0
    has_other_answer_format: bool = False


class LocalCompleter(Completer):
    def __init__(
        self,
        model: LocalModel,
        title: str,
        trained: TrainedPrompts | None = None,
        budget: TokenBudget | None = None,
    ) -> None:
        self.model = model
        self.title = title
        self._trained = trained
        self._budget = budget or TokenBudget()

    @property
    def vocabulary(self) -> str:
        return self.model.prompter.encoder.vocabulary.digest()

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        """Without `max_new_tokens`, the limit follows from the lengths of the references."""
        lengths = [
            [example.target_count for example in self._reference_examples(item)] for item in items
        ]
        longest = [max(of_item, default=0) for of_item in lengths]
        groups = [list(range(len(items)))] if max_new_tokens else group_by_length(longest)
        replies: dict[int, Reply] = {}
        for group in groups:
            limit = max_new_tokens or token_limit_for(max((longest[i] for i in group), default=0))
            questions = [items[index].first for index in group]
            shortest = [min(lengths[index], default=0) for index in group]
            answered = self._answer(questions, shortest, max(limit, self._budget.min_limit))
            replies.update(zip(group, answered, strict=True))
        return [replies[index] for index in range(len(items))]

    def _answer(
        self, questions: Sequence[Question], shortest_references: Sequence[int], limit: int
    ) -> list[Reply]:
        limit = min(limit, self.model.token_limit)
        replies = self.model.reply(questions, limit, self.title)
        if self.model.decoder.fixed_steps or limit == self.model.token_limit:
            return replies
        budget = self._budget
        to_retry = []
        for index, reply in enumerate(replies):
            is_truncated = reply.ending == "token_limit"
            if is_truncated and (reply.has_reasoned or budget.has_other_answer_format):
                to_retry.append(index)
            elif shortest_references[index] - 1 > limit:  # The stop token need not fit.
                replies[index] = replace(reply, lacked_room=True)
        higher_limit = min(token_limit_for(budget.longest_answer), self.model.token_limit)
        if to_retry and budget.longest_answer and higher_limit > limit:
            retried = self.model.reply([questions[i] for i in to_retry], higher_limit, self.title)
            for index, reply in zip(to_retry, retried, strict=True):
                if reply.ending == "stop":
                    replies[index] = reply
        return replies

    def reference(self, question: Question) -> str:
        if question.calls:
            return reference_text(question)
        return self.model.prompter.reference(question)

    def losses(self, items: Sequence[Item]) -> np.ndarray:
        return self._summed_losses([self._reference_examples(item) for item in items], "Loss")

    def targets(self, items: Sequence[Item]) -> list[str]:
        encoder = self.model.prompter.encoder

        def text_of(example: Example) -> str:
            ids = example.ids[example.trained]
            return encoder.vocabulary.decode(ids[~np.isin(ids, encoder.stop_ids)]).strip()

        # The borders between windows of raw text are kept, as they decide each token's context.
        return ["\0".join(map(text_of, self._reference_examples(item))) for item in items]

    def losses_without_questions(
        self, items: Sequence[Item], training: Iterable[Question], seed: int
    ) -> np.ndarray:
        """Score each answer after another item's prompt, and raw text by token frequencies."""
        references = [self._reference_examples(item) for item in items]
        is_raw_text = [item.first.is_raw_text for item in items]
        asked = [i for i, examples in enumerate(references) if examples and not is_raw_text[i]]
        order = np.random.default_rng(seed).permutation(asked).tolist()
        shuffled: list[list[Example]] = [[] for _ in items]
        for index, other in zip(order, order[1:] + order[:1], strict=True):
            other_example = references[other][0]
            prompt = other_example.ids[~other_example.trained]
            examples = [
                Example.of(prompt, example.ids[example.trained]) for example in references[index]
            ]
            if all(len(example.ids) <= self.model.prompter.context for example in examples):
                shuffled[index] = examples
        losses = self._summed_losses(shuffled, "Loss under shuffled questions")
        if any(is_raw_text):
            token_losses = self._losses_by_frequency(training)
            for index in np.flatnonzero(is_raw_text):
                ids = _target_ids(references[index])
                losses[index] = token_losses[ids].sum(), len(ids)
        return losses

    def preferences(self, items: Sequence[Item]) -> np.ndarray:
        """The model prefers the answer with the higher mean log-probability."""
        # For each item, chosen and rejected answers alternate.
        answers = [
            [example for question in item.pairs for example in self.model.prompter.pair(question)]
            for item in items
        ]
        one_each = [[example] for of_item in answers for example in of_item]
        sums = self._summed_losses(one_each, "Preferences")
        mean_losses = sums[:, 0] / sums[:, 1]
        prefers_chosen = mean_losses[::2] < mean_losses[1::2]
        item_ends = np.cumsum([len(of_item) // 2 for of_item in answers])
        by_item = np.split(prefers_chosen, item_ends[:-1])
        return np.array([[wins.sum(), len(wins)] for wins in by_item], float)

    def trained_on(self, questions: Sequence[Question]) -> list[bool]:
        return self._trained.contain(questions) if self._trained else super().trained_on(questions)

    def _reference_examples(self, item: Item) -> list[Example]:
        examples_of = self.model.prompter.examples
        return [example for question in item.answered for example in examples_of(question)]

    def _losses_by_frequency(self, training: Iterable[Question]) -> np.ndarray:
        """Return each token's negative log-frequency in training, with add-one smoothing."""
        counts = np.ones(self.model.network.config.get_text_config().vocab_size)
        for question in islice(training, RECORDS_FOR_TOKEN_FREQUENCIES):
            np.add.at(counts, _target_ids(self.model.prompter.examples(question)), 1)
        return -np.log(counts / counts.sum())

    @explain_out_of_memory()
    def _summed_losses(self, groups: Sequence[Sequence[Example]], task: str) -> np.ndarray:
        """Return each group's summed negative log-probability, and its number of targets."""
        network = self.model.network
        examples = [example for group in groups for example in group]
        budget = Memory(network).budget(checkpointing=True)
        with progress(f"{task} of {self.title}", len(examples)) as advance:
            logprobs = iter(example_logprobs(network, examples, budget, advance))
        rows = np.zeros((len(groups), 2))
        for row, group in zip(rows, groups, strict=True):
            for of_example in islice(logprobs, len(group)):
                row += -float(of_example.sum()), len(of_example)
        return rows


def group_by_length(lengths: Sequence[int]) -> list[list[int]]:
    """Group the indices so that a few very long references do not raise everyone's token limit.

    Above the median, a new group begins wherever the next length is more than twice as long.
    """
    ordered = sorted(lengths)
    upper_half = ordered[(len(ordered) - 1) // 2 :]
    group_starts = [
        longer
        for shorter, longer in pairwise(upper_half)
        if longer > max(2 * shorter, TOKEN_LIMIT_WITHOUT_REFERENCES)
    ]
    groups: list[list[int]] = [[] for _ in range(len(group_starts) + 1)]
    for index, length in enumerate(lengths):
        groups[bisect_right(group_starts, length)].append(index)
    return groups


def _target_ids(examples: Sequence[Example]) -> Ids:
    targets = [example.ids[example.trained] for example in examples]
    return np.concatenate([np.empty(0, np.int32), *targets])
