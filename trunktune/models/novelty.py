"""Tell a prompt that is unlike the training prompts, so that its confidence can be lowered.

A constrained answer's probability is shared among the allowed answers, which hides that none of
them fits. The model's hidden state does show it. The state is read through a fixed sample of the
logits, which are a linear map of it: see `trunktune.tree.decoding.Trace`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from trunktune.errors import UserError

FAMILIAR_FILE = "familiar.safetensors"

TRAINING_PROMPTS = 1000
"""The most training prompts whose states are measured."""
FAMILIAR_QUANTILE = 0.985
"""This share of the validation prompts keeps its whole confidence."""
SHRINKAGE = 0.01
"""The share of the covariance that is made equal in all directions, so that it has an inverse."""
HALVING_SHARE = 0.1
"""Past the cut, this share of the way from the median distance to the cut halves the confidence."""
MIN_VARIANCE = 1e-3
"""States that vary less than this are not told apart, as rounding could do as much."""


@dataclass(frozen=True)
class FamiliarRegion:
    """The region in which the states of the training prompts lie.

    It holds their mean and covariance, and nothing of any single prompt. A state's distance is its
    squared Mahalanobis distance from the mean. Beyond `cut`, confidence falls steeply. It does not
    jump, so that rounding in another batch or on another machine changes it only a little.
    """

    mean: np.ndarray
    whitening: np.ndarray
    cut: float
    halving_distance: float

    @classmethod
    def fit(cls, training: np.ndarray, validation: np.ndarray) -> Self:
        """Fit the region to training states, and put its cut at a quantile of validation states."""
        training = _directions(training)
        mean = training.mean(axis=0)
        covariance = np.cov(training, rowvar=False, bias=True)
        size = len(covariance)
        added_variance = SHRINKAGE * max(np.trace(covariance), MIN_VARIANCE) / size
        lower = np.linalg.cholesky(covariance + added_variance * np.eye(size))
        whitening = np.linalg.inv(lower).T.astype(np.float32, order="C")
        distances = _distances(validation, mean, whitening)
        cut = float(np.quantile(distances, FAMILIAR_QUANTILE, method="higher"))
        # Where all prompts are alike, the distances differ by little more than their rounding.
        spread = max(cut - float(np.median(distances)), cut / 2, 1.0)
        return cls(mean, whitening, cut, HALVING_SHARE * spread)

    def familiarity(self, states: np.ndarray) -> np.ndarray:
        """Return the factor on each state's confidence, which is 1 inside the region."""
        excess = np.maximum(_distances(states, self.mean, self.whitening) - self.cut, 0)
        return np.asarray(1 / (1 + excess / self.halving_distance))

    def store(self, file: Path) -> None:
        file.write_bytes(save({name: np.asarray(value) for name, value in vars(self).items()}))

    @classmethod
    def open(cls, file: Path) -> Self:
        try:
            arrays = load_file(file)
        except (OSError, SafetensorError):
            raise UserError(
                f"The model's file {file.name}, which its confidence needs, is missing or damaged. "
                "Restore the model from a copy, or export it again."
            ) from None
        cut = arrays["cut"].item()
        return cls(arrays["mean"], arrays["whitening"], cut, arrays["halving_distance"].item())


def _directions(states: np.ndarray) -> np.ndarray:
    """Remove each state's common shift, which changes no probability, and then its length."""
    centred = states - states.mean(axis=1, keepdims=True, dtype=np.float64)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return np.asarray(centred / np.maximum(lengths, np.finfo(float).tiny))


def _distances(states: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    offsets = (_directions(states) - mean).astype(np.float32)
    # `@` would wake NumPy's own threads, which then take the cores from torch's for a while.
    whitened = np.einsum("rs,sw->rw", offsets, whitening)
    return np.asarray(np.square(whitened).sum(axis=1))
