"""Score a model together with its fallback, and choose the threshold between the two."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from trunktune.answers.confidence import MIN_CALIBRATION_RECORDS, THRESHOLDS_TRIED
from trunktune.answers.label_sets import labels_of
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.config import CascadeSettings
from trunktune.data.splits import MIN_TEST_CONVERSATIONS
from trunktune.evaluation.matches import ComparisonError, pair_statistics
from trunktune.evaluation.predictions import Results
from trunktune.metrics import metric_named
from trunktune.metrics.classification import MacroF1
from trunktune.metrics.metric import Attempt, Metric
from trunktune.models.cascade import is_confident

# An off-topic question gets a confidence below the first of these, and must reach the fallback.
THRESHOLDS = [
    *(percent / 100 for percent in range(round(100 * THRESHOLDS_TRIED[0]), 100)),
    *(0.995, 0.999, 1.0),
]
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Pair:
    """A model's and its fallback's answers to the same items, with statistics that can be mixed."""

    model: Results
    fallback: Results
    metric: Metric

    @classmethod
    def of(cls, model: Results, fallback: Results, metric: Metric) -> Self:
        ours, theirs = _in_the_same_columns(model, fallback, metric)
        return cls(
            replace(model, statistics={metric.name: ours}),
            replace(fallback, statistics={metric.name: theirs}),
            metric,
        )

    def is_confident(self, threshold: float) -> np.ndarray:
        """Return, for each item, whether the model answers it without asking the fallback."""
        if self.model.manifest.calibration is None:  # It is then served without a confidence.
            return np.zeros(len(self.model.rows), bool)
        return np.array([is_confident(row.confidence, threshold) for row in self.model.rows], bool)

    def results(self, threshold: float) -> Results:
        """Return what callers get. Where the fallback failed, the model's answer stands."""
        is_ours = self.is_confident(threshold) | self.fallback_failed
        choices = zip(is_ours, self.model.rows, self.fallback.rows, strict=True)
        rows = [ours if stands else theirs for stands, ours, theirs in choices]
        name = self.metric.name
        statistics = self.fallback.statistics[name].copy()
        statistics[is_ours] = self.model.statistics[name][is_ours]
        return Results(self.model.manifest, rows, {name: statistics})

    def score(self, results: Results, items: np.ndarray) -> float:
        return self.metric.total(results.statistics[self.metric.name][items].sum(axis=0))

    @cached_property
    def fallback_failed(self) -> np.ndarray:
        """For each item, whether the fallback gave no answer that a server would pass on."""
        failed = np.array([row.ending == "unanswerable" for row in self.fallback.rows], bool)
        failed[self.fallback.manifest.invalid_answers] = True
        return failed


@dataclass(frozen=True)
class ChosenThreshold:
    """`items` is the number of validation items behind it, or 0 if the user set it.

    With an `obstacle` none could be chosen, and the highest is taken, which is the safest.
    """

    value: float = THRESHOLDS[-1]
    items: int = 0
    obstacle: str | None = None


@dataclass(frozen=True)
class CascadeResult:
    """`pair` is on the test split, and None if there is no such split."""

    settings: CascadeSettings
    threshold: ChosenThreshold
    pair: Pair | None


def evaluate_cascade(
    settings: CascadeSettings,
    tested: tuple[Results, Results],
    validated: tuple[Results, Results] | None,
) -> CascadeResult:
    """Each tuple has the model's results and then the fallback's."""
    metric = metric_named(settings.metric)
    model, fallback = tested
    if model.manifest.calibration is None:
        threshold = ChosenThreshold(
            obstacle="The model gives no confidence, so its fallback would answer everything. "
            f"Train it again, with at least {MIN_CALIBRATION_RECORDS} validation records."
        )
    elif settings.min_confidence is not None:
        threshold = ChosenThreshold(settings.min_confidence)
    else:
        assert validated
        threshold = choose_threshold(*validated, metric, settings.max_loss)
    pair = Pair.of(model, fallback, metric) if model.rows else None
    return CascadeResult(settings, threshold, pair)


def choose_threshold(
    model: Results, fallback: Results, metric: Metric, max_loss: float
) -> ChosenThreshold:
    """Return the lowest threshold at which the pair is within `max_loss` of the fallback alone.

    The results are on the validation split. An item counts if the model was not trained on it,
    and the fallback answered it.
    """
    unseen = np.array([not row.seen_in_training for row in model.rows], bool)
    if unseen.sum() < MIN_TEST_CONVERSATIONS:
        return ChosenThreshold(
            obstacle=f"Choosing a threshold takes {MIN_TEST_CONVERSATIONS} different validation "
            f"items that the model was not trained on, and there are {unseen.sum()}. Add some, or "
            "set serving.min_confidence."
        )
    pair = Pair.of(model, fallback, metric)
    try:
        items = pair_statistics(pair.results(math.inf), pair.fallback, metric, unseen).indexes
    except ComparisonError as error:
        reason = re.sub(r"\btest (?=item)", "validation ", str(error))
        return ChosenThreshold(obstacle=f"No threshold could be chosen. {reason}")
    sign = -1 if metric.lower_is_better else 1
    alone = pair.score(pair.fallback, items)
    for threshold in THRESHOLDS:
        if sign * (alone - pair.score(pair.results(threshold), items)) <= max_loss + _ROUNDING:
            return ChosenThreshold(threshold, len(items))
    return ChosenThreshold(items=len(items))


def _in_the_same_columns(
    model: Results, fallback: Results, metric: Metric
) -> tuple[np.ndarray, np.ndarray]:
    ours = model.statistics[metric.name]
    theirs = fallback.statistics[metric.name]
    # A contender that answered nothing has rows of another shape.
    if not theirs.any():
        return ours, np.zeros_like(ours)
    if not ours.any():
        return np.zeros_like(theirs), theirs
    if not isinstance(metric, MacroF1):
        return ours, theirs
    # Each contender's table has a column for each label in the order in which it met them, so
    # the two are counted again in one table. Both can give only the allowed labels.
    rows = [*model.rows, *fallback.rows]
    scored = [index for index, row in enumerate(rows) if row.scores[metric.name] is not None]
    attempts = [Attempt(rows[index].prediction, rows[index].references) for index in scored]
    allowed = {attempt.prediction for attempt in attempts}
    if model.manifest.answer_type == MultilabelAnswers.name:
        allowed = {label for prediction in allowed for label in labels_of(prediction)}
    counted = metric.statistics(attempts, allowed)
    table = np.zeros((len(rows), *counted.shape[1:]), counted.dtype)
    table[scored] = counted
    return table[: len(model.rows)], table[len(model.rows) :]
