"""Metrics for answers that are labels, or sets of labels."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from trunktune.answers.label_report import true_label
from trunktune.answers.label_sets import labels_of, list_in, true_labels
from trunktune.metrics.exact_match import ExactMatch
from trunktune.metrics.metric import Attempt, Evidence, TextMetric, Unscorable

MAX_INVENTED_LABELS = 100
"""An answer that is no item's reference is an invented label. The rarer ones count as one."""
MAX_TABLE_CELLS = 2 * 10**8
"""A limit on items times labels, so that the statistics fit in memory."""


class Accuracy(ExactMatch):
    name = "accuracy"
    meaning = "the share of items that get the right label"


class MicroF1(TextMetric):
    name = "micro_f1"
    meaning = "how well the labels are found, with every use of a label counting the same"

    def statistics(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """Return (hits, uses, 1). The 1 makes an item count that rightly gets no labels."""
        rows = np.ones((len(attempts), 3))
        for row, attempt in zip(rows, attempts, strict=True):
            predicted = labels_of(attempt.prediction)
            truth = true_labels(attempt.prediction, attempt.references)
            row[:2] = len(set(predicted) & set(truth)), len(predicted) + len(truth)
        return rows

    def total(self, sums: np.ndarray) -> float:
        if not sums.any():
            return 0.0
        hits, uses, _ = sums
        return float(2 * hits / uses) if uses else 1.0


class MacroF1(TextMetric):
    name = "macro_f1"
    meaning = "how well each label is found, with rare labels counting as much as common ones"
    rewards_random_guessing = True

    def measure(self, evidence: Evidence) -> np.ndarray:
        return self.statistics(evidence.attempts, set(evidence.labels))

    def statistics(self, attempts: Sequence[Attempt], allowed: Collection[str] = ()) -> np.ndarray:
        """Return (hits, uses) for each item and label. Truth and prediction are one use each.

        An answer outside the `allowed` labels is a miss, and not a label of its own. Otherwise a
        few stray replies would put a contender far behind one that has constrained decoding.
        """
        predictions, truths = _predicted_and_true_labels(attempts, allowed)
        predicted = list(chain.from_iterable(predictions))
        labels = dict.fromkeys(chain(*truths, (label for label in predicted if label in allowed)))
        invented = []
        if not allowed:
            counts = Counter(label for label in predicted if label not in labels)
            invented = [label for label, _ in counts.most_common(MAX_INVENTED_LABELS)]
        columns = {label: column for column, label in enumerate([*labels, *invented])}
        if len(attempts) * len(columns) > MAX_TABLE_CELLS:
            raise Unscorable(
                f"macro_f1 cannot count {len(labels):,} labels on {len(attempts):,} items. Set "
                "evaluation.max_examples, or use accuracy."
            )

        # Two extra columns follow: one for all the rarer invented labels, and one that has no uses
        # and only gives weight to the items without labels.
        rows = np.zeros((len(attempts), len(columns) + 2, 2), np.int8)
        for row, prediction, truth in zip(rows, predictions, truths, strict=True):
            for label in truth:
                row[columns[label]] = (label in prediction, 1)
            for label in prediction:
                if label in columns:
                    row[columns[label], 1] += 1
                elif not allowed:
                    row[-2, 1] = 1
            if not truth:
                row[-1, 0] = 1
        return rows

    def total(self, sums: np.ndarray) -> float:
        if sums.ndim != 2 or not sums.any():
            return 0.0
        hits, uses = sums[sums[:, 1] > 0].T
        return float(np.mean(2 * hits / uses)) if len(uses) else 1.0


def _predicted_and_true_labels(
    attempts: Sequence[Attempt], allowed: Collection[str]
) -> tuple[list[list[str]], list[list[str]]]:
    """Read the answers as sets if all references are lists, and otherwise as one label each."""
    references = (reference for attempt in attempts for reference in attempt.references)
    if all(text not in allowed and list_in(text) is not None for text in references):
        return (
            [labels_of(attempt.prediction) for attempt in attempts],
            [true_labels(attempt.prediction, attempt.references) for attempt in attempts],
        )
    return (
        [[attempt.prediction.strip()] for attempt in attempts],
        [[true_label(attempt.prediction, attempt.references)] for attempt in attempts],
    )
