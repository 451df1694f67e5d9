"""Predict sets of labels from TF-IDF features, with one linear classifier for each label."""

import warnings
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from trunktune.answers.label_sets import LabelSets
from trunktune.contenders.text_classifier import ROWS_PER_BATCH

SETTINGS: tuple[dict[str, Any], ...] = ({"C": 1.0, "class_weight": "balanced"}, {"C": 3.0})
THRESHOLDS = (-0.1, 0.0, -0.2, -0.3, -0.4, -0.5, 0.1)
"""Most examples lack any one label, so an SVM's own threshold of 0 tends to miss labels."""
MIN_WEIGHT = 1e-3
"""Smaller weights are dropped, so that thousands of labels fit in memory."""


@dataclass(frozen=True)
class MultilabelClassifier:
    labels: list[str]
    weights: Any
    """A sparse matrix with a row for each feature, and a column for each label."""
    intercepts: np.ndarray
    threshold: float = THRESHOLDS[0]

    def predict(self, features: Any) -> list[list[str]]:
        sets = []
        for start in range(0, features.shape[0], ROWS_PER_BATCH):
            scores = (features[start : start + ROWS_PER_BATCH] @ self.weights).toarray()
            applies = scores + self.intercepts > self.threshold
            sets += [list(compress(self.labels, row)) for row in applies]
        return sets

    def micro_f1(self, features: Any, truths: LabelSets) -> float:
        pairs = list(zip(self.predict(features), truths, strict=True))
        hits = sum(len(set(predicted) & set(truth)) for predicted, truth in pairs)
        uses = sum(len(predicted) + len(truth) for predicted, truth in pairs)
        return 2 * hits / uses if uses else 1.0


def best_multilabel_classifier(
    features: Any, sets: LabelSets, validation_features: Any, validation_sets: LabelSets
) -> MultilabelClassifier:
    """The first settings and threshold win, unless others are better on validation data."""
    if not validation_sets:
        return _fit(features, sets, SETTINGS[0])
    fitted = (_fit(features, sets, settings) for settings in SETTINGS)
    candidates = (
        replace(classifier, threshold=threshold)
        for classifier in fitted
        for threshold in THRESHOLDS
    )
    return max(candidates, key=lambda each: each.micro_f1(validation_features, validation_sets))


def fit_label(
    features: Any, has_label: np.ndarray, settings: dict[str, Any]
) -> tuple[np.ndarray, float]:
    """Return the weights and the intercept of one label's classifier."""
    if has_label.all() or not has_label.any():
        return np.zeros(features.shape[1]), 1.0 if has_label.any() else -1.0
    with warnings.catch_warnings(action="ignore"):
        svm = LinearSVC(random_state=0, tol=1e-3, **settings).fit(features, has_label)
    return svm.coef_[0], svm.intercept_.item()


def _fit(features: Any, sets: LabelSets, settings: dict[str, Any]) -> MultilabelClassifier:
    """scikit-learn's `OneVsRestClassifier` does the same, but keeps every weight of every label."""
    binarizer = MultiLabelBinarizer(sparse_output=True)
    applies = binarizer.fit_transform(sets).tocsc()
    features = features.astype(np.float64)  # Each fit would otherwise convert them again.
    rows = [csr_array((0, features.shape[1]), dtype=np.float32)]
    intercepts = []
    for column in range(applies.shape[1]):
        targets = applies[:, [column]].toarray().ravel()
        weights, intercept = fit_label(features, targets, settings)
        weights[np.abs(weights) < MIN_WEIGHT] = 0
        rows.append(csr_array(weights[None], dtype=np.float32))
        intercepts.append(intercept)
    labels = list(binarizer.classes_)
    return MultilabelClassifier(labels, vstack(rows).T.tocsr(), np.array(intercepts))
