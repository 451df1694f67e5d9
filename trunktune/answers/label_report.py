"""The report's section on labels: each label's scores, the confusions, and the confidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from trunktune.answers.answer_type import ScoredAnswer
from trunktune.answers.confidence import calibration_error
from trunktune.answers.coverage import Coverage, measure_coverage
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
    """`scores` has the weakest label first. `calibrated_on` counts validation records."""

    scores: list[LabelScore]
    confusions: list[Confusion]
    coverage: list[Coverage]
    calibration_error: float
    calibrated_on: int | None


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
    predictions = [answer.prediction for answer in answers]
    truths = [true_label(answer.prediction, answer.references) for answer in answers]
    is_right = np.array(predictions, object) == np.array(truths, object)
    confidence = np.array([answer.confidence for answer in answers])
    return LabelReport(
        scores=_label_scores(truths, predictions),
        confusions=_confusions(answers, truths),
        coverage=measure_coverage(confidence, is_right, calibration),
        calibration_error=calibration_error(confidence, is_right),
        calibrated_on=calibration.rows if calibration else None,
    )


def _label_scores(truths: list[str], predictions: list[str]) -> list[LabelScore]:
    # A cached run reads this module, and should not wait for scikit-learn.
    from sklearn.metrics import precision_recall_fscore_support  # noqa: PLC0415

    labels = list(Counter(truths) + Counter(predictions))
    precision, recall, f1, count = precision_recall_fscore_support(
        truths, predictions, labels=labels, zero_division=np.nan
    )
    return [
        LabelScore(
            label=labels[index],
            count=count[index],
            precision=None if np.isnan(precision[index]) else precision[index],
            recall=None if np.isnan(recall[index]) else recall[index],
        )
        for index in np.argsort(f1, kind="stable")
    ]


def _confusions(answers: Sequence[ScoredAnswer], truths: Sequence[str]) -> list[Confusion]:
    prompts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for answer, truth in zip(answers, truths, strict=True):
        if answer.prediction != truth:
            prompts[truth, answer.prediction].append(answer.prompt.strip())
    confusions = [
        Confusion(wanted=wanted, given=given, count=len(texts), examples=texts[:EXAMPLES_SHOWN])
        for (wanted, given), texts in prompts.items()
    ]
    return sorted(confusions, key=lambda confusion: -confusion.count)[:CONFUSIONS_SHOWN]
