"""Line up all contenders' answers by test item, and pick those that a reader should see first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trunktune.answers.label_report import LabelReport
from trunktune.contenders.contender import CANDIDATE, CONSTANT
from trunktune.evaluation.predictions import Prediction, Results
from trunktune.metrics import metric_named
from trunktune.metrics.metric import Metric
from trunktune.metrics.win_rate import TIE_SCORE
from trunktune.models.cascade import is_confident
from trunktune.reports.word_diff import mark_differences

WORST_SHOWN = 10
CHANGES_SHOWN = 5
_JUDGEMENTS = {1.0: "won", TIE_SCORE: "tied", 0.0: "lost"}

Row = dict[str, Any]


@dataclass(frozen=True)
class SideBySide:
    """A wrong answer with a confidence of `confident_from` or more is a confident mistake."""

    results: Mapping[str, Results]
    metric: Metric
    slices: Mapping[str, Sequence[str]]
    confident_from: float

    @cached_property
    def rows(self) -> list[Row]:
        """The lines of the report's `predictions.jsonl`, one for each test item."""
        by_item = zip(*(results.rows for results in self.results.values()), strict=True)
        return [
            self._row(index, dict(zip(self.results, predictions, strict=True)))
            for index, predictions in enumerate(by_item)
        ]

    @cached_property
    def is_right_or_wrong(self) -> bool:
        """Whether the metric gives every answer either 0 or 1."""
        return all(
            self.metric.scale_of(results.statistics[self.metric.name]) == "right_or_wrong"
            for results in self.results.values()
            if self.metric.name in results.statistics
        )

    def csv_rows(self) -> Iterator[Row]:
        has_confidence = any(_candidate(row)["confidence"] is not None for row in self.rows)
        has_calls = any("call_outcome" in _candidate(row) for row in self.rows)
        for row in self.rows:
            cells = {key: row[key] for key in ("origin", "prompt", "seen_in_training")}
            cells["references"] = "\n".join(row["references"])
            if has_confidence:
                cells[f"{CANDIDATE.name} confidence"] = _candidate(row)["confidence"]
            for name, answer in row["models"].items():
                cells[name] = answer["prediction"]
                for metric, text in answer.get("predictions_by_metric", {}).items():
                    cells[f"{name} answer for {metric}"] = text
                if has_calls:
                    cells[f"{name} call_outcome"] = answer.get("call_outcome")
                cells |= {f"{name} {metric}": score for metric, score in answer["scores"].items()}
            yield cells | {f"slice {column}": value for column, value in row["slices"].items()}

    @cached_property
    def has_confidence(self) -> bool:
        """A model that is not calibrated gives its callers no confidence, so none is shown."""
        return bool(self.rows) and self.results[CANDIDATE.name].manifest.calibration is not None

    def is_confident_mistake(self, row: Row) -> bool:
        answer = _candidate(row)
        is_sure = self.has_confidence and is_confident(answer["confidence"], self.confident_from)
        return is_sure and answer["right"] is False and not row["seen_in_training"]

    def search_rows(self, labels: LabelReport | None) -> Iterator[list[Any]]:
        """Yield the rows for `search.html` as lists, because keys would double the page's size."""
        for index, row in enumerate(self.rows):
            prediction = self.results[CANDIDATE.name].rows[index]
            answers = [
                [answer["prediction"], answer["right"], answer["ending"], self._note(row, name)]
                for name, answer in row["models"].items()
            ]
            is_counted = not row["seen_in_training"]
            yield [
                *(row[key] for key in ("origin", "prompt", "references", "seen_in_training")),
                list(row["slices"].values()),
                answers,
                _rounded(prediction.scores.get(self.metric.name)),
                _rounded(prediction.confidence) if self.has_confidence else None,
                self.is_confident_mistake(row),
                labels.confusion_of(prediction) if labels and is_counted else None,
            ]

    def worst_answers(self) -> list[Row]:
        def rank(row: Row) -> tuple[float, float, int]:
            # Of equal scores, the more confident is worse, and then the one more others got right.
            confidence = _candidate(row)["confidence"] or 0
            others_right = sum(bool(answer["right"]) for answer in row["models"].values())
            return self._quality(row, CANDIDATE.name), -confidence, -others_right

        scored = [row for row in self.rows if self._counts_for(row, CANDIDATE.name)]
        wrong = sorted((row for row in scored if not _candidate(row)["right"]), key=rank)
        return [self._card(row, [CANDIDATE.name]) for row in wrong[:WORST_SHOWN]]

    def gains_and_regressions(self, opponent: str) -> tuple[list[Row], list[Row]]:
        """Return the items on which the candidate is furthest ahead, and furthest behind."""

        def gain(row: Row) -> float:
            return self._quality(row, CANDIDATE.name) - self._quality(row, opponent)

        names = [opponent, CANDIDATE.name]
        shared = [row for row in self.rows if all(self._counts_for(row, name) for name in names)]
        ranked = sorted(shared, key=gain)
        gains = [self._card(row, names) for row in ranked[::-1][:CHANGES_SHOWN] if gain(row) > 0]
        regressions = [self._card(row, names) for row in ranked[:CHANGES_SHOWN] if gain(row) < 0]
        return gains, regressions

    def _row(self, index: int, predictions: Mapping[str, Prediction]) -> Row:
        candidate = predictions[CANDIDATE.name]
        return {
            "origin": candidate.origin,
            "group": candidate.group,
            "prompt": candidate.prompt,
            "references": candidate.references,
            "seen_in_training": any(answer.seen_in_training for answer in predictions.values()),
            "slices": {column: values[index] for column, values in self.slices.items()},
            "models": {name: self._answer(name, answer) for name, answer in predictions.items()},
        }

    def _answer(self, name: str, answer: Prediction) -> Row:
        if name == CONSTANT.name:
            answer = _as_scored_by(self.metric, answer, self.results[name].manifest.metrics)
        optional = {
            "call_outcome": answer.call_outcome,
            "predictions_by_metric": answer.predictions_by_metric,
        }
        return {
            "prediction": answer.prediction,
            "ending": answer.ending,
            "scores": answer.scores,
            "right": self._is_right(answer),
            "confidence": answer.confidence,
            **{key: value for key, value in optional.items() if value},
        }

    def _note(self, row: Row, name: str) -> str:
        """Return the figures beside an answer, each with its name. A tick stands for 0 and 1."""
        answer = row["models"][name]
        score = answer["scores"].get(self.metric.name)
        notes = []
        if score is not None and self.metric.is_pairwise:
            notes.append(f"{_JUDGEMENTS[score]} before the judge")
        elif score is not None and not self.is_right_or_wrong:
            notes.append(f"{self.metric.name} {self.metric.format_score(score)}")
        confidence = answer["confidence"]
        if name == CANDIDATE.name and self.has_confidence and confidence is not None:
            # Rounding up to 1.00 would claim a certainty that the model does not.
            notes.append(f"confidence {'over 0.99' if confidence > 0.99 else f'{confidence:.2f}'}")
        return ", ".join(notes)

    def _is_right(self, answer: Prediction) -> bool | None:
        """Return None if neither the metric nor a reference says what is right."""
        score = answer.scores.get(self.metric.name)
        if self.metric.is_pairwise or self.is_right_or_wrong:
            return None if score is None else score >= TIE_SCORE
        if not answer.references or answer.ending in ("not_asked", "unanswerable"):
            return None
        has_full_score = self.metric.scale == "from_0_to_1" and score == 1
        return has_full_score or answer.prediction.strip() in map(str.strip, answer.references)

    def _counts_for(self, row: Row, name: str) -> bool:
        """Return whether this contender has a score for the item, and nobody trained on it."""
        if row["seen_in_training"] or name not in row["models"]:
            return False
        return row["models"][name]["scores"].get(self.metric.name) is not None

    def _quality(self, row: Row, name: str) -> float:
        """Return the contender's score, with the sign that makes higher better."""
        score = row["models"][name]["scores"][self.metric.name]
        return -score if self.metric.lower_is_better else score

    def _card(self, row: Row, names: Sequence[str]) -> Row:
        """Return an item for `answer_cards.html`. Its reference is marked against the last name."""
        references = row["references"]
        reference = [(references[0], False)] if references else None
        answers = []
        for name in names:
            answer = row["models"][name]
            ending = answer["ending"]
            pieces = None
            if ending != "not_asked":
                reference, pieces = mark_differences(references, answer["prediction"])
            answers.append(
                {
                    "name": name,
                    "score": answer["scores"][self.metric.name],
                    "right": answer["right"],
                    "note": self._note(row, name),
                    "pieces": pieces,
                    "ending": ending,
                }
            )
        item = {"origin": row["origin"], "prompt": row["prompt"]}
        return item | {"answers": answers, "reference": reference}


def _as_scored_by(metric: Metric, answer: Prediction, metrics: Sequence[str]) -> Prediction:
    """Return the constant baseline's answer for `metric`, as it chooses one for each metric."""
    if answer.ending == "not_asked" or (metric.needs_answers and not answer.predictions_by_metric):
        return answer
    texts = {
        name: answer.predictions_by_metric.get(name, answer.prediction)
        for name in metrics
        if metric_named(name).needs_answers
    }
    if not metric.needs_answers:
        return replace(
            answer, prediction="", ending="not_asked", call_outcome="", predictions_by_metric=texts
        )
    scored = texts.pop(metric.name, answer.prediction)
    call_outcome = answer.call_outcome if scored == answer.prediction else ""
    return replace(
        answer, prediction=scored, call_outcome=call_outcome, predictions_by_metric=texts
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 5)


def _candidate(row: Row) -> Row:
    return row["models"][CANDIDATE.name]
