"""The report's section on labels: each label's scores, the confusions, and the confidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from trunktune.answers.answer_type import ScoredAnswer
from trunktune.answers.confidence import calibration_error
from trunktune.answers.coverage import Coverage, measure_coverage
from trunktune.answers.label_sets import LabelSets, labels_of, true_labels
from trunktune.artifacts import Stored
from trunktune.models.calibration import Calibration

CONFUSIONS_SHOWN = 15
EXAMPLES_SHOWN = 2


class LabelScore(Stored):
    """`precision` is None if the label was never predicted, and `recall` if no item has it."""

    label: str
    count: int
    precision: float | None
    recall: float | None


class Confusion(Stored):
    wanted: str
    given: str
    count: int
    examples: list[str]


class LabelReport(Stored):
    """`scores` has the weakest label first. `calibrated_on` counts validation records.

    If the answers `are_sets`, a confusion is of the labels that an answer missed and added.
    """

    scores: list[LabelScore]
    confusions: list[Confusion]
    coverage: list[Coverage]
    calibration_error: float
    calibrated_on: int | None
    are_sets: bool = False

    def confusion_of(self, answer: ScoredAnswer) -> int | None:
        """Return the position in `confusions` of this answer's mistake, if it is among them."""
        if not answer.prediction or not answer.references:
            return None
        if self.are_sets:
            truth = true_labels(answer.prediction, answer.references)
            mistake = _missed_and_added(truth, labels_of(answer.prediction))
        else:
            mistake = true_label(answer.prediction, answer.references), answer.prediction
        listed = [(confusion.wanted, confusion.given) for confusion in self.confusions]
        return listed.index(mistake) if mistake in listed else None


def true_label(prediction: str, references: Sequence[str]) -> str:
    """Return an item's label. If it has several right ones, prefer the one that was predicted."""
    labels = [reference.strip() for reference in references]
    return prediction.strip() if prediction.strip() in labels else labels[0]


def label_report(
    answers: Sequence[ScoredAnswer], calibration: Calibration | None
) -> LabelReport | None:
    """Return the section, or None if no item has both a reference and an answer."""
    answers = [answer for answer in answers if answer.confidence is not None and answer.references]
    if not answers:
        return None
    truths = [[true_label(answer.prediction, answer.references)] for answer in answers]
    predictions = [[answer.prediction] for answer in answers]
    return _report(answers, truths, predictions, calibration, are_sets=False)


def multilabel_report(
    answers: Sequence[ScoredAnswer], calibration: Calibration | None
) -> LabelReport | None:
    """Return the section for sets of labels, of which only a wholly right one counts as right."""
    answers = [answer for answer in answers if answer.prediction and answer.references]
    if not answers:
        return None
    truths = [true_labels(answer.prediction, answer.references) for answer in answers]
    predictions = [labels_of(answer.prediction) for answer in answers]
    return _report(answers, truths, predictions, calibration, are_sets=True)


def _report(
    answers: Sequence[ScoredAnswer],
    truths: LabelSets,
    predictions: LabelSets,
    calibration: Calibration | None,
    are_sets: bool,
) -> LabelReport:
    pairs = zip(truths, predictions, strict=True)
    is_right = np.array([set(truth) == set(predicted) for truth, predicted in pairs])
    confidence = np.array([answer.confidence or 0 for answer in answers])
    return LabelReport(
        scores=_label_scores(truths, predictions),
        confusions=_confusions(answers, truths, predictions),
        coverage=measure_coverage(confidence, is_right, calibration),
        calibration_error=calibration_error(confidence, is_right),
        calibrated_on=calibration.rows if calibration else None,
        are_sets=are_sets,
    )


def _label_scores(truths: LabelSets, predictions: LabelSets) -> list[LabelScore]:
    wanted = Counter(chain.from_iterable(truths))
    given = Counter(chain.from_iterable(predictions))
    pairs = zip(truths, predictions, strict=True)
    hits = Counter(label for truth, predicted in pairs for label in truth if label in predicted)
    uses = wanted + given
    return [
        LabelScore(
            label=label,
            count=wanted[label],
            precision=hits[label] / given[label] if given[label] else None,
            recall=hits[label] / wanted[label] if wanted[label] else None,
        )
        for label in sorted(uses, key=lambda label: hits[label] / uses[label])
    ]


def _missed_and_added(truth: Sequence[str], predicted: Sequence[str]) -> tuple[str, str]:
    missed = ", ".join(label for label in truth if label not in predicted)
    added = ", ".join(label for label in predicted if label not in truth)
    return missed, added


def _confusions(
    answers: Sequence[ScoredAnswer], truths: LabelSets, predictions: LabelSets
) -> list[Confusion]:
    prompts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for answer, truth, predicted in zip(answers, truths, predictions, strict=True):
        missed, added = _missed_and_added(truth, predicted)
        if missed or added:
            prompts[missed, added].append(answer.prompt.strip())
    confusions = [
        Confusion(wanted=wanted, given=given, count=len(texts), examples=texts[:EXAMPLES_SHOWN])
        for (wanted, given), texts in prompts.items()
    ]
    return sorted(confusions, key=lambda confusion: -confusion.count)[:CONFUSIONS_SHOWN]
