"""Measure the difference between two contenders' scores, with a confidence interval to suit it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trunktune.evaluation.intervals import (
    Interval,
    effective_sample_size,
    paired_interval,
    tango_interval,
)
from trunktune.metrics.metric import Metric

MAX_UNSEEN_ERRORS = 3.7
"""An error that occurs 3.7 times in n items on average is absent from one in forty such samples."""
MAX_SIZE_FACTOR = 10_000


@dataclass(frozen=True)
class Difference:
    """The candidate's score minus the rival's.

    `scaled_interval(size_factor)` gives its interval on a test set that is so many times as large.
    """

    value: float
    scaled_interval: Callable[[float], Interval]
    lower_is_better: bool
    caveat: str = ""

    @property
    def interval(self) -> Interval:
        return self.scaled_interval(1)

    def gain_interval(self, size_factor: float = 1) -> Interval:
        """Return the interval, with its sign chosen so that positive favours the candidate."""
        low, high = self.scaled_interval(size_factor)
        return (-high, -low) if self.lower_is_better else (low, high)

    def items_needed(self, margin: float, items: int) -> int | None:
        """Estimate how many items it takes to pass the margin, if more turn out as these did.

        The estimate is rounded up to two digits. It is None if no realistic number is enough.
        """
        size_factor = 1.0
        while not self.gain_interval(size_factor)[0] > margin:  # Written so, NaN never passes.
            size_factor *= 1.02
            if size_factor > MAX_SIZE_FACTOR:
                return None
        needed = math.ceil(size_factor * items)
        step = 10 ** max(len(str(needed)) - 2, 0)
        return step * math.ceil(needed / step)


def measure_difference(
    metric: Metric,
    candidate: np.ndarray,
    rival: np.ndarray,
    groups: Sequence[str],
    seed: int,
    tests_equivalence: bool,
) -> Difference:
    """Compare two contenders' statistics on the same items.

    If the two seldom disagree, a bootstrap shrinks to a point and makes them look certainly equal.
    Set `tests_equivalence` when the aim is to show that they are close: the interval then allows
    for disagreements that these items happen to lack.
    """
    value = metric.total(candidate.sum(axis=0)) - metric.total(rival.sum(axis=0))
    # Counts for each label may have different columns on each side, so they cannot be joined.
    scale = metric.scale_of(
        np.concatenate([candidate, rival]) if candidate.ndim == 2 else candidate
    )
    is_of_shares = scale == "right_or_wrong"
    if tests_equivalence and is_of_shares:
        return _difference_of_shares(value, candidate, rival, groups)

    low, high = paired_interval(metric, candidate, rival, groups, seed)
    is_exact_tie = low == high == 0
    if is_exact_tie and is_of_shares:
        return _difference_of_shares(value, candidate, rival, groups)
    needs_widening = tests_equivalence or is_exact_tie
    is_widened = needs_widening and scale == "from_0_to_1"
    min_distance = MAX_UNSEEN_ERRORS / len(set(groups)) if is_widened else -math.inf

    def scaled_interval(size_factor: float) -> Interval:
        if size_factor <= 1 and not is_widened:
            return low, high
        below = max((value - low) / size_factor**0.5, min_distance / size_factor)
        above = max((high - value) / size_factor**0.5, min_distance / size_factor)
        return value - below, value + above

    caveat = ""
    if needs_widening and not is_widened:
        caveat = (
            f"Because {metric.name} has no bounds, the interval is a plain bootstrap. It cannot "
            "allow for rare, large differences that do not occur in these items."
        )
    return Difference(value, scaled_interval, metric.lower_is_better, caveat)


def _difference_of_shares(
    value: float, candidate: np.ndarray, rival: np.ndarray, groups: Sequence[str]
) -> Difference:
    """Give the difference Tango's interval, which stays wide when the two never disagree."""
    count = effective_sample_size(groups)
    gains = candidate[:, 0] - rival[:, 0]
    gained = float(np.mean(gains > 0)) * count
    lost = float(np.mean(gains < 0)) * count

    def scaled_interval(size_factor: float) -> Interval:
        return tango_interval(size_factor * gained, size_factor * lost, size_factor * count)

    return Difference(value, scaled_interval, lower_is_better=False)
