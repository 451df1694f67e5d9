"""A stored calibration, which turns an answer's probability into the chance that it is right."""

import numpy as np
from numpy.typing import ArrayLike

from trunktune.artifacts import Stored

FLOAT32_STEP = 1e-7


def log_odds(logprobs: ArrayLike) -> np.ndarray:
    # A probability that was rounded to 1 would have infinite odds.
    bounded = np.minimum(logprobs, -FLOAT32_STEP)
    return np.asarray(bounded - np.log(-np.expm1(bounded)))


class Threshold(Stored):
    """On validation data, answers with a confidence of `least` or more had the accuracy `aim`."""

    least: float
    aim: float | None = None


class Scaling(Stored):
    """Platt scaling: a line through the log-odds of the model's own probability."""

    slope: float
    offset: float

    def confidence(self, logprobs: ArrayLike) -> np.ndarray:
        scaled = self.slope * log_odds(logprobs) + self.offset
        return np.asarray((1 + np.tanh(scaled / 2)) / 2)  # The sigmoid, without overflow.


class FieldScalings(Stored):
    """The scalings of a JSON answer's key where it is written, and where it is left out."""

    written: Scaling
    left_out: Scaling

    def confidence(self, logprob: float, is_written: bool) -> float:
        return float((self.written if is_written else self.left_out).confidence(logprob))


class FieldCalibration(FieldScalings):
    thresholds: list[Threshold] = []


class Calibration(Scaling):
    """The scaling of whole answers, fitted on `rows` validation records."""

    rows: int
    thresholds: list[Threshold] = []
    knows_novelty: bool = False
    """Whether the model stores its familiar region. Release 9120280 stored none."""
    fields: dict[str, FieldCalibration] = {}
    """For JSON answers, each top-level key that the schema lists."""
    other_fields: FieldCalibration | None = None
    """All other top-level keys together, such as those that are data."""
