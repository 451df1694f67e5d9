"""Line up all contenders' answers by test item, and pick those that a reader should see first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trunktune.contenders.contender import CANDIDATE
from trunktune.evaluation.predictions import Prediction, Results
from trunktune.metrics.metric import Metric
from trunktune.metrics.win_rate import TIE_SCORE
from trunktune.reports.word_diff import mark_differences

WORST_SHOWN = 10
CHANGES_SHOWN = 5

Row = dict[str, Any]


@dataclass(frozen=True)
class SideBySide:
    results: Mapping[str, Results]
    metric: Metric
    slices: Mapping[str, Sequence[str]]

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
                if has_calls:
                    cells[f"{name} call_outcome"] = answer.get("call_outcome")
                cells |= {f"{name} {metric}": score for metric, score in answer["scores"].items()}
            yield cells | {f"slice {column}": value for column, value in row["slices"].items()}

    def search_rows(self) -> Iterator[list[Any]]:
        """Yield the rows for `search.html` as lists, because keys would double the page's size."""
        for row in self.rows:
            answers = []
            for answer in row["models"].values():
                score = answer["scores"].get(self.metric.name)
                rounded = None if score is None else round(score, 3)
                answers.append([answer["prediction"], rounded, answer["right"], answer["ending"]])
            item = [row[key] for key in ("origin", "prompt", "references", "seen_in_training")]
            yield [*item, list(row["slices"].values()), answers]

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
            "models": {
                name: {
                    "prediction": answer.prediction,
                    "ending": answer.ending,
                    "scores": answer.scores,
                    "right": self._is_right(answer),
                    "confidence": answer.confidence,
                    **({"call_outcome": answer.call_outcome} if answer.call_outcome else {}),
                }
                for name, answer in predictions.items()
            },
        }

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
            score = answer["scores"][self.metric.name]
            answers.append({"name": name, "score": score, "pieces": pieces, "ending": ending})
        item = {"origin": row["origin"], "prompt": row["prompt"]}
        return item | {"answers": answers, "reference": reference}


def _candidate(row: Row) -> Row:
    return row["models"][CANDIDATE.name]
