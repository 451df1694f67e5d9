"""Metrics for answers that are labels."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from trunktune.metrics.exact_match import ExactMatch
from trunktune.metrics.metric import Attempt, Evidence, TextMetric, Unscorable

MOST_INVENTED = 100
"""Answers that are right nowhere each count as a label, and the rarer ones together as one."""
MOST_COUNTS = 2 * 10**8


def truth_for(prediction: str, references: Sequence[str]) -> str:
    """Of several right labels, the one that it gave."""
    labels = [own.strip() for own in references]
    return prediction.strip() if prediction.strip() in labels else labels[0]


class Accuracy(ExactMatch):
    name = "accuracy"
    meaning = "the share of questions that get the right label"


class MacroF1(TextMetric):
    name = "macro_f1"
    meaning = "how well each label is found, with rare labels counting as much as common ones"
    pays_for_variety = True

    def measure(self, evidence: Evidence) -> np.ndarray:
        return self.statistics(evidence.attempts, set(evidence.labels))

    def statistics(self, attempts: Sequence[Attempt], allowed: Collection[str] = ()) -> np.ndarray:
        """For each item and label: whether it was rightly given, and how often given or wanted.

        An answer outside the `allowed` labels is a miss and no label of its own, or a few stray
        replies would sink a contender beside one that is held to the list.
        """
        given = [own.prediction.strip() for own in attempts]
        wanted = [truth_for(own.prediction, own.references) for own in attempts]
        labels = dict.fromkeys([*wanted, *(own for own in given if own in allowed)])
        others = Counter(own for own in given if own not in labels and not allowed)
        invented = others.most_common(MOST_INVENTED)
        places = {label: at for at, label in enumerate([*labels, *dict(invented)])}
        if len(attempts) * len(places) > MOST_COUNTS:
            raise Unscorable(
                f"macro_f1 cannot count {len(labels):,} labels on {len(attempts):,} items. Set "
                "evaluation.max_examples, or use accuracy."
            )
        rows = np.zeros((len(attempts), len(places) + 1, 2), np.int8)
        for row, own, truth in zip(rows, given, wanted, strict=True):
            row[places[truth]] = own == truth, 1
            if own in places or not allowed:
                row[places.get(own, -1), 1] += 1
        return rows

    def total(self, sums: np.ndarray) -> float:
        hits, uses = sums[sums[:, 1] > 0].T if sums.ndim == 2 else np.zeros((2, 0))
        return float(np.mean(2 * hits / uses)) if len(uses) else 0.0
