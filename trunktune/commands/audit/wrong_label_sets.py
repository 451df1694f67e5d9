"""Find a label that a set lacks, or should not have, by classifiers of the other records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from trunktune.answers.label_sets import format_labels, labels_of
from trunktune.commands.audit.findings import Entry, Finding
from trunktune.commands.audit.wrong_labels import FOLDS, SVM_C, fold_hashes, training_of_fold
from trunktune.contenders.multilabel_classifier import fit_label
from trunktune.contenders.training_examples import text_vectorizer

MIN_RECORDS_PER_LABEL = 3
MAX_LABELS_CHECKED = 500
MIN_SCORE_GAP = 0.4
"""A label is checked only if the records with it score this much higher than those without."""
MIN_DOUBT = 0.95
MAX_SEVERITY = 0.9
"""It keeps these findings below the broken records."""


def find_wrong_label_sets(entries: Sequence[Entry]) -> Iterator[Finding]:
    sets = [labels_of(entry.answer) for entry in entries]
    counts = Counter(chain.from_iterable(sets))
    for entry, labels in zip(entries, sets, strict=True):
        for label in labels:
            if counts[label] < MIN_RECORDS_PER_LABEL:
                reason = f"Hardly any other record has the label {label!r}."
                yield Finding(entry, "outlier", 0.5, reason, _toggled(labels, label))

    features = normalize(text_vectorizer().fit_transform([entry.prompt for entry in entries]))
    hashes = fold_hashes(entries)
    folds = []
    for fold in range(FOLDS):
        training = training_of_fold(hashes, fold)
        if len(training):
            folds.append((training, features[training].astype(float), hashes.astype(int) == fold))
    for label, count in counts.most_common(MAX_LABELS_CHECKED):
        if not MIN_RECORDS_PER_LABEL <= count < len(entries):
            continue
        has_label = np.array([label in labels for labels in sets])
        doubts = _doubts(_held_out_scores(features, has_label, folds), has_label)
        for index in np.flatnonzero(doubts > MIN_DOUBT).tolist():
            verb = "do not have" if has_label[index] else "also have"
            reason = f"Similar records {verb} the label {label!r}."
            severity = MAX_SEVERITY * float(doubts[index] - MIN_DOUBT) / (1 - MIN_DOUBT)
            yield Finding(
                entries[index], "wrong_label", severity, reason, _toggled(sets[index], label)
            )


def _held_out_scores(
    features: Any, has_label: np.ndarray, folds: Sequence[tuple[np.ndarray, Any, np.ndarray]]
) -> np.ndarray:
    """A fold has the indices and the features of its training records, and a mask of the others."""
    scores = np.zeros(len(has_label))
    for training, training_features, is_held_out in folds:
        settings = {"C": SVM_C, "class_weight": "balanced"}
        weights, intercept = fit_label(training_features, has_label[training], settings)
        scores[is_held_out] = (features @ weights)[is_held_out] + intercept
    return scores


def _doubts(scores: np.ndarray, has_label: np.ndarray) -> np.ndarray:
    """Return, for each record, the chance that one with its score is on the other side.

    A rare label scores low even where it is right, so each label's scores are calibrated apart.
    """
    if scores[has_label].mean() - scores[~has_label].mean() < MIN_SCORE_GAP:
        return np.zeros(len(scores))
    regression = LogisticRegression(C=100).fit(scores[:, None], has_label)
    chances = regression.predict_proba(scores[:, None])[:, 1]
    return np.where(has_label, 1 - chances, chances)


def _toggled(labels: Sequence[str], label: str) -> str:
    """Return the set without the label if it has it, and otherwise with it."""
    others = [other for other in labels if other != label]
    return format_labels(others if label in labels else [*others, label])
