"""Calibrate a model's confidence on validation data, and measure how well that holds."""

from collections.abc import Iterator

import numpy as np

from trunktune.models.calibration import Scaling, Threshold, log_odds

MIN_CALIBRATION_RECORDS = 100
MAX_CALIBRATION_RECORDS = 5000
TARGET_ACCURACIES = (0.9, 0.95, 0.98, 0.99)
# A threshold of 0 would pass an off-topic question, however accurate the model is on others.
THRESHOLDS_TRIED = [percent / 100 for percent in (*range(30, 95, 5), 93, 95, 97, 98, 99, 99.5)]
MIN_RECORDS_ABOVE_THRESHOLD = 30
ERROR_BINS = 10


def fit_scaling(logprobs: np.ndarray, is_right: np.ndarray) -> Scaling:
    """Fit Platt scaling to the log-probabilities of answers, or of parts of answers."""
    # Every command reads this module, and most should not wait for scikit-learn.
    from sklearn.linear_model import LogisticRegression  # noqa: PLC0415

    count = len(is_right)
    hits = int(is_right.sum())
    # Platt's soft targets keep the fit finite when every answer is right. scikit-learn takes them
    # as weights, with each answer given once as right and once as wrong.
    targets = np.where(is_right, (hits + 1) / (hits + 2), 1 / (count - hits + 2))
    regression = LogisticRegression(C=100).fit(
        np.tile(log_odds(logprobs), 2)[:, None],
        np.repeat([1, 0], count),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    slope = regression.coef_.item()
    offset = regression.intercept_.item()
    if slope <= 0:  # The model's own probability says nothing, so every answer gets the accuracy.
        slope = 0.0
        offset = float(log_odds(np.log(targets.mean())))
    return Scaling(slope=slope, offset=offset)


def advised_thresholds(confidence: np.ndarray, is_right: np.ndarray) -> list[Threshold]:
    """Return the thresholds to advise. One that meets several targets aims at the highest."""
    by_confidence = {
        threshold.least: threshold for threshold in _lowest_thresholds(confidence, is_right)
    }
    return list(by_confidence.values())


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((confidence * ERROR_BINS).astype(int), ERROR_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(is_right))


def _lowest_thresholds(confidence: np.ndarray, is_right: np.ndarray) -> Iterator[Threshold]:
    """Yield the lowest threshold that reaches each target accuracy, where one does."""
    for target in TARGET_ACCURACIES:
        for threshold in THRESHOLDS_TRIED:
            handled = is_right[confidence >= threshold]
            if len(handled) >= MIN_RECORDS_ABOVE_THRESHOLD and handled.mean() >= target:
                yield Threshold(least=threshold, aim=target)
                break
