"""Measure how many of the test items a model can handle alone at each confidence."""

import numpy as np

from trunktune.models.calibration import Calibration, Threshold

USUAL_THRESHOLDS = [Threshold(least=least) for least in (0.5, 0.7, 0.9)]


class Coverage(Threshold):
    """The share of the test items that reach a threshold, and the accuracy on those items."""

    handled: float
    right: float
    interval: tuple[float, float]

    def sentence(self) -> str:
        return (
            f"At a confidence of {self.least:g} or more it handles {self.handled:.0%} of the "
            f"test items, and is right on {self.right:.1%} of those."
        )


def measure_coverage(
    confidence: np.ndarray, is_right: np.ndarray, calibration: Calibration | None
) -> list[Coverage]:
    """Return the coverage of all items, and then that of each threshold that any item reaches."""
    thresholds = []  # A model that is not calibrated has no confidence to compare with them.
    if calibration:
        fitted = [threshold for threshold in calibration.thresholds if threshold.least]
        thresholds = fitted or USUAL_THRESHOLDS
    measured = [
        coverage_at(each, confidence, is_right) for each in [Threshold(least=0), *thresholds]
    ]
    return [coverage for coverage in measured if coverage]


def coverage_at(
    threshold: Threshold, confidence: np.ndarray, is_right: np.ndarray
) -> Coverage | None:
    """Return the coverage of one threshold, or None if no item reaches it."""
    # A cached run reads this module, and should not wait for SciPy.
    from scipy.stats import binomtest  # noqa: PLC0415

    handled = is_right[confidence >= threshold.least]
    if not len(handled):
        return None
    interval = binomtest(int(handled.sum()), len(handled)).proportion_ci(method="wilson")
    return Coverage(
        **dict(threshold),
        handled=len(handled) / len(is_right),
        right=handled.mean(),
        interval=(interval.low, interval.high),
    )
