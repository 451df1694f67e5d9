"""Metrics that ask how likely a model finds the data's own answers. Nothing is generated."""

import numpy as np

from trunktune.data.questions import Item
from trunktune.metrics.metric import Evidence, Metric, Scale


class Loss(Metric):
    """The mean negative log-probability of the references' tokens."""

    name = "loss"
    meaning = "how unlikely a model finds the right answers"
    scale = "open"
    lower_is_better = True
    needs_answers = False
    counts_tokens = True
    constant_baseline = "guessing without the question"

    def applies_to(self, item: Item) -> bool:
        return bool(item.answered)

    def measure(self, evidence: Evidence) -> np.ndarray:
        return evidence.completer.losses(evidence.items)


class PreferenceAccuracy(Metric):
    name = "preference_accuracy"
    meaning = "the share of pairs in which a model prefers the better answer"
    needs_answers = False
    is_share = True
    required_data = "rejected answers"
    constant_baseline = "tossing a coin"

    def applies_to(self, item: Item) -> bool:
        return bool(item.pairs)

    def scale_of(self, rows: np.ndarray) -> Scale:
        return "right_or_wrong" if np.isin(rows, (0, 1)).all() else self.scale

    def measure(self, evidence: Evidence) -> np.ndarray:
        return evidence.completer.preferences(evidence.items)
