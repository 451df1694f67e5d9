"""The constant baseline: a contender that never reads the question."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from trunktune.answers.decoding import Reply
from trunktune.contenders.completer import Completer
from trunktune.data.prompt_conversion import PromptFormatConverter
from trunktune.data.questions import Item, Question


class ConstantCompleter(Completer):
    """`write` returns one text for every question or, at most, the input unchanged.

    It has no tokens of its own, so its loss is over the candidate's. `to_today` converts the
    training answers to the format of the test items.
    """

    title = "the constant baseline"

    def __init__(
        self,
        write: Callable[[Question], str],
        candidate: Completer,
        training_questions: Callable[[], Iterable[Question]],
        to_today: PromptFormatConverter,
        seed: int,
    ) -> None:
        self._write = write
        self._candidate = candidate
        self._training_questions = training_questions
        self._to_today = to_today
        self._seed = seed

    @property
    def vocabulary(self) -> str | None:
        return self._candidate.vocabulary

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        return [Reply(self._write(item.first)).with_hermes_calls() for item in items]

    def reference(self, question: Question) -> str:
        return self._candidate.reference(question)

    def losses(self, items: Sequence[Item]) -> np.ndarray:
        """Return the candidate's loss without the questions, or a lower one by frequencies."""
        training = self._training_questions()
        shuffled = self._candidate.losses_without_questions(items, training, self._seed)
        by_frequency = self._losses_by_frequency(items, shuffled)
        return min(shuffled, by_frequency, key=lambda losses: losses[:, 0].sum())

    def targets(self, items: Sequence[Item]) -> list[str]:
        return self._candidate.targets(items)

    def preferences(self, items: Sequence[Item]) -> np.ndarray:
        """Like a coin, it is right on half of the pairs."""
        return np.array([[len(item.pairs) / 2, len(item.pairs)] for item in items])

    def _losses_by_frequency(self, items: Sequence[Item], shuffled: np.ndarray) -> np.ndarray:
        """Give each answer that repeats in training its frequency there.

        The probability that is left goes to all other answers, in proportion to `shuffled`.
        """
        counts = Counter(
            _answer_hash(question, self._to_today) for question in self._training_questions()
        )
        total = counts.total() + 1
        repeated = {answer: count for answer, count in counts.items() if count > 1}
        loss_of_novelty = -math.log(1 - sum(repeated.values()) / total)
        losses = shuffled.copy()
        for item, row in zip(items, losses, strict=True):
            if not row[1]:
                continue
            loss_if_new = loss_of_novelty + row[0] / len(item.answered)
            found = [repeated.get(_answer_hash(question)) for question in item.answered]
            row[0] = sum(-math.log(count / total) if count else loss_if_new for count in found)
        return losses


def _answer_hash(question: Question, converter: PromptFormatConverter | None = None) -> int:
    """Hash all that a loss is measured on, so that counting answers need not keep their text."""
    answer = question.answer
    text = answer.content.strip()
    if converter:
        text = converter.convert_answer(text)
    return hash((text, answer.reasoning, str(question.calls)))
