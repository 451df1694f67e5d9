"""Find labels that a classifier, trained on the other records, would not give."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from trunktune.commands.audit.findings import Entry, Finding
from trunktune.contenders.text_classifier import (
    ROWS_PER_BATCH,
    CentroidClassifier,
    Classifier,
    svms_that_fit,
)
from trunktune.contenders.training_examples import text_vectorizer
from trunktune.data.conversation import text_hash
from trunktune.data.splits import stable_fraction
from trunktune.runtime.limits import usable_cores

FOLDS = 4
MAX_TRAINING_ENTRIES = 30_000
SVM_C = 0.3
"""It is lower than the TF-IDF rival's, so that wrong labels are not memorised."""


def find_wrong_labels(entries: Sequence[Entry]) -> Iterator[Finding]:
    features = normalize(text_vectorizer().fit_transform([entry.prompt for entry in entries]))
    labels = np.array([entry.answer for entry in entries], object)
    hashes = fold_hashes(entries)
    folds = hashes.astype(int)
    svm_count = svms_that_fit(features, labels)

    def check_fold(fold: int) -> list[Finding]:
        training = training_of_fold(hashes, fold)
        if len(set(labels[training])) < 2:
            return []
        classifier: Classifier = CentroidClassifier()
        if svm_count:
            classifier = LinearSVC(C=SVM_C, tol=1e-2, dual=True, random_state=0)
        classifier.fit(features[training], labels[training])
        held_out = np.flatnonzero(folds == fold)
        findings: list[Finding] = []
        for start in range(0, len(held_out), ROWS_PER_BATCH):
            batch = held_out[start : start + ROWS_PER_BATCH]
            findings += _disputed([entries[index] for index in batch], features[batch], classifier)
        return findings

    threads = min(usable_cores(), svm_count) or 1
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        return chain(*pool.map(check_fold, range(FOLDS)))


def fold_hashes(entries: Sequence[Entry]) -> np.ndarray:
    """Return a number for each entry, whose whole part is its fold.

    Folds follow the prompt's hash, because equal prompts in two folds would vouch for each other.
    """
    return np.array([stable_fraction(text_hash(entry.prompt)) for entry in entries]) * FOLDS


def training_of_fold(hashes: np.ndarray, fold: int) -> np.ndarray:
    """Return the indices of a sample of the entries in the other folds."""
    training = np.flatnonzero(hashes.astype(int) != fold)
    return training[np.argsort(hashes[training] % 1, kind="stable")[:MAX_TRAINING_ENTRIES]]


def _disputed(entries: Sequence[Entry], features: Any, classifier: Classifier) -> Iterator[Finding]:
    all_scores = classifier.decision_function(features)
    if all_scores.ndim == 1:  # With two labels, only the second one's score is given.
        all_scores = np.stack([-all_scores, all_scores], 1)
    columns = {label: column for column, label in enumerate(classifier.classes_)}
    for entry, scores in zip(entries, all_scores, strict=True):
        best = classifier.classes_[scores.argmax()]
        if entry.answer not in columns:
            yield Finding(entry, "outlier", 0.5, "Hardly any other record has this label.", best)
        elif best != entry.answer:
            margin = float(scores.max() - scores[columns[entry.answer]])
            reason = f"Similar records have the label {best!r}."
            yield Finding(entry, "wrong_label", float(np.tanh(margin)), reason, best)
