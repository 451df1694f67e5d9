"""The base classes of metrics, and the inputs that a metric reads.

A metric gives each item a row of statistics. Rows add up, so any sample of the items, such as a
slice or a bootstrap draw, can be scored from the sum of its rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from trunktune.data.cells import BadRecord, as_text, get_cell
from trunktune.data.questions import Item, Question
from trunktune.data.tool_calls import Call
from trunktune.errors import UserError


@dataclass(frozen=True)
class Attempt:
    """A contender's answer to one item, with all that a metric compares it to."""

    prediction: str
    references: Sequence[str]
    source: str = ""
    """The text in `evaluation.source_column`, such as a sentence before correction."""
    record: dict[str, Any] = field(default_factory=dict)
    origin: str = ""
    """The record's file and row, for error messages."""
    history: Sequence[Mapping[str, Any]] = ()
    """The messages before the answer. Only reward models read them."""
    reasoning: str = ""
    """What the model wrote before its answer. Only a user's function may read it."""
    calls: Sequence[Call] = ()
    """The answer's tool calls, as read under the contender's own template."""
    has_malformed_call: bool = False

    @classmethod
    def from_question(
        cls,
        question: Question,
        prediction: str,
        references: Sequence[str],
        source_column: str | None,
        reasoning: str = "",
    ) -> Self:
        source = read_source(question, source_column)
        return cls(prediction, references, source, question.record, question.origin, (), reasoning)


def read_source(question: Question, column: str | None) -> str:
    """Return the record's text in `evaluation.source_column`, or "" if no column is set."""
    if not column:
        return ""
    try:
        return as_text(get_cell(question.record, column))
    except BadRecord as error:
        raise UserError(f"evaluation.source_column: {question.origin}: {error}") from None


class Unscorable(UserError):
    """The references, as this contender would write them, do not suit the metric."""


def has_weight(rows: np.ndarray) -> np.ndarray:
    """Return, for each item, whether it counts. An item whose statistics are all zero does not."""
    return np.asarray(rows.any(axis=tuple(range(1, rows.ndim))))


Scale = Literal["right_or_wrong", "from_0_to_1", "open"]
Rewards = Callable[[Sequence[Question], Sequence[Attempt]], np.ndarray]


class LikelihoodSource(Protocol):
    """The part of a contender that a metric may ask: how likely it finds the data's answers."""

    def losses(self, items: Sequence[Item]) -> np.ndarray: ...
    def preferences(self, items: Sequence[Item]) -> np.ndarray: ...


@dataclass(frozen=True)
class Evidence:
    """The items that a metric applies to, and a contender's attempt at each."""

    completer: LikelihoodSource
    items: Sequence[Item]
    attempts: Sequence[Attempt]
    rewards: Rewards | None = None
    labels: Collection[str] = ()
    """The labels that answers are restricted to, if any."""


class Metric(ABC):
    """A metric measures each item, and turns the summed statistics into a score."""

    name: str
    meaning: str = "a metric of your own"
    """The phrase with which the report explains the metric."""
    scale: ClassVar[Scale] = "from_0_to_1"
    is_pairwise: ClassVar[bool] = False
    """If true, a score exists only between the candidate and another contender."""
    lower_is_better: ClassVar[bool] = False
    needs_answers: ClassVar[bool] = True
    """If false, the contender generates nothing, and only scores the data's own answers."""
    needs_references: bool = True
    needs_source: ClassVar[bool] = False
    """If true, `evaluation.source_column` must be set."""
    needs_rewards: ClassVar[bool] = False
    counts_tokens: ClassVar[bool] = False
    """If true, the score is per token, and so depends on the contender's tokenizer."""
    compares_calls: ClassVar[bool] = False
    """If true, it reads only an answer's tool calls."""
    rewards_random_guessing: ClassVar[bool] = False
    """If true, guessing at random can score higher than always giving the same answer."""
    required_data: ClassVar[str] = "reference answers"
    """What the data must hold, for error messages."""
    constant_baseline: ClassVar[str] = ""
    """A description of the constant baseline, for metrics under which it generates no answers."""

    def applies_to(self, item: Item) -> bool:
        return not item.first.is_raw_text and (bool(item.answered) or not self.needs_references)

    def reference_problem(self, references: Sequence[str]) -> str | None:
        """Return why an item with these references would not count, or None if it would."""
        return None

    @abstractmethod
    def measure(self, evidence: Evidence) -> np.ndarray:
        """Return one row of statistics for each item. For a mean, a row is (sum, weight)."""

    def total(self, sums: np.ndarray) -> float:
        """Return the score of the items whose rows add up to `sums`."""
        return float(sums[0] / sums[1]) if sums[1] else 0.0

    def scale_of(self, rows: np.ndarray) -> Scale:
        """Return the scale of these items' scores. Some metrics can only tell it from the rows."""
        return self.scale

    def item_score(self, row: np.ndarray) -> float:
        """Return the score of a single item, by which it is shown, ranked or rewarded."""
        return self.total(row)

    @property
    def is_share(self) -> bool:
        """Whether a score is a share of the items, and so is written as a percentage.

        It never depends on the items, so that a metric has one notation wherever it is shown.
        """
        return self.scale == "right_or_wrong"

    def format_score(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.3f}"

    def format_floor(self, floor: float) -> str:
        return f"{100 * floor:g}%" if self.is_share else f"{floor:g}"

    def format_margin(self, margin: float) -> str:
        """Write a difference that the config allows or requires, without rounding it."""
        if not self.is_share:
            return f"{margin:g}"
        points = f"{100 * margin:g}"
        return "1 point" if points == "1" else f"{points} points"

    def format_differences(self, *values: float) -> str:
        """Write a measured difference between two scores, or the two ends of its interval."""
        if self.is_share:
            return " to ".join(f"{100 * value:+.1f}" for value in values) + " points"
        return " to ".join(f"{value:+.3f}" for value in values)


class TextMetric(Metric):
    """A text metric reads only the attempts, so it also works as a reward and in `score`."""

    @abstractmethod
    def statistics(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """Return one row of statistics for each attempt."""

    def measure(self, evidence: Evidence) -> np.ndarray:
        return self.statistics(evidence.attempts)

    def score(self, attempts: Sequence[Attempt]) -> float:
        return self.total(self.statistics(attempts).sum(axis=0))


class MeanMetric(TextMetric):
    """The mean of a value that each answer has by itself."""

    @abstractmethod
    def value(self, attempt: Attempt) -> float: ...

    def statistics(self, attempts: Sequence[Attempt]) -> np.ndarray:
        return np.array([[self.value(attempt), 1] for attempt in attempts], float)
