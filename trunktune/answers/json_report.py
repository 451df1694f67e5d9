"""The report's section on JSON answers: how many documents, and which fields, need no review."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trunktune.answers.answer_type import ScoredAnswer
from trunktune.answers.confidence import calibration_error
from trunktune.answers.coverage import Coverage, coverage_at, measure_coverage
from trunktune.answers.json_confidence import is_field_right
from trunktune.answers.json_text import is_same_json, read_json
from trunktune.artifacts import Stored
from trunktune.models.calibration import Calibration, Threshold

REVIEW_ACCURACIES = (0.95, 0.99)


class WithoutReview(Stored):
    """The test items at or above the threshold `least`, which gave `aim` on validation data.

    `least` is None if no threshold did, and `right` is None if no test item reaches it.
    """

    aim: float
    least: float | None = None
    handled: float = 0.0
    right: float | None = None
    interval: tuple[float, float] | None = None

    def sentence(self) -> str:
        opening = f"For {self.aim:.0%} accuracy,"
        if self.least is None:
            return f"{opening} review every document: no threshold reached it on validation data."
        if self.right is None:
            return f"{opening} review every document: none has a confidence of {self.least:g}."
        rule = f"a confidence of {self.least:g} or more"
        return (
            f"{opening} {self.handled:.0%} of the documents need no review ({rule}). "
            f"On the test items, {self.right:.1%} of those are right."
        )


class FieldScore(Stored):
    """`key` is None for all the keys that the schema does not list, taken together.

    `count` includes the answers that leave the key out, and `written` does not.
    """

    key: str | None
    count: int
    written: int
    right: float
    confidence: float
    calibration_error: float
    without_review: list[WithoutReview]


class JsonReport(Stored):
    """`fields` has the weakest first. A model that is not calibrated has only `coverage`."""

    coverage: list[Coverage]
    calibrated_on: int | None = None
    calibration_error: float | None = None
    without_review: list[WithoutReview] = []
    fields: list[FieldScore] = []


def json_report(
    answers: Sequence[ScoredAnswer], calibration: Calibration | None
) -> JsonReport | None:
    """Return the section, or None if no item has both a reference and an answer."""
    answers = [answer for answer in answers if answer.confidence is not None and answer.references]
    if not answers:
        return None
    confidence = np.array([answer.confidence for answer in answers])
    is_right = np.array([_is_right(answer) for answer in answers])
    coverage = measure_coverage(confidence, is_right, calibration)
    if calibration is None:
        return JsonReport(coverage=coverage)
    fields = []
    for key, outcomes in _field_outcomes(answers, calibration).items():
        field = calibration.other_fields if key is None else calibration.fields[key]
        fields.append(_field_score(key, outcomes, field.thresholds if field else []))
    return JsonReport(
        coverage=coverage,
        calibrated_on=calibration.rows,
        calibration_error=calibration_error(confidence, is_right),
        without_review=_without_review(confidence, is_right, calibration.thresholds),
        fields=sorted(fields, key=lambda field: field.right),
    )


def _field_outcomes(
    answers: Sequence[ScoredAnswer], calibration: Calibration
) -> dict[str | None, list[tuple[float, bool, bool]]]:
    """Return each field's confidence in each answer, whether it is right, and whether written."""
    outcomes = defaultdict(list)
    for answer in answers:
        value = read_json(answer.prediction)
        references = list(map(read_json, answer.references))
        for key, confidence in answer.field_confidence.items():
            is_right = any(is_field_right(key, value, reference) for reference in references)
            is_written = isinstance(value, dict) and key in value
            outcome = confidence, is_right, is_written
            outcomes[key if key in calibration.fields else None].append(outcome)
    return outcomes


def _is_right(answer: ScoredAnswer) -> bool:
    value = read_json(answer.prediction)
    return any(is_same_json(value, read_json(reference)) for reference in answer.references)


def _field_score(
    key: str | None, outcomes: list[tuple[float, bool, bool]], thresholds: Sequence[Threshold]
) -> FieldScore:
    confidence, is_right, is_written = map(np.array, zip(*outcomes, strict=True))
    return FieldScore(
        key=key,
        count=len(outcomes),
        written=is_written.sum(),
        right=is_right.mean(),
        confidence=confidence.mean(),
        calibration_error=calibration_error(confidence, is_right),
        without_review=_without_review(confidence, is_right, thresholds),
    )


def _without_review(
    confidence: np.ndarray, is_right: np.ndarray, thresholds: Sequence[Threshold]
) -> list[WithoutReview]:
    shares = []
    for aim in REVIEW_ACCURACIES:
        least = min((each.least for each in thresholds if (each.aim or 0) >= aim), default=None)
        coverage = None
        if least is not None:
            coverage = coverage_at(Threshold(least=least, aim=aim), confidence, is_right)
        shares.append(
            WithoutReview(**dict(coverage)) if coverage else WithoutReview(aim=aim, least=least)
        )
    return shares
