"""Metrics for JSON answers, and for tool calls in Hermes form."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trunktune.metrics.metric import Attempt, Evidence, TextMetric, Unscorable
from trunktune.metrics.structured import Field, field_f1, fields_of


class _JsonMetric(TextMetric):
    @abstractmethod
    def value(self, found: Counter[Field], expected: Sequence[Counter[Field]]) -> float:
        """Of an answer that parses."""

    def fault_in(self, references: Sequence[str]) -> str | None:
        is_sound = not self.needs_references or any(map(fields_of, references))
        return None if is_sound else f"its answer is no JSON, which {self.name} needs."

    def measure(self, evidence: Evidence) -> np.ndarray:
        references = [text for attempt in evidence.attempts for text in attempt.references]
        if self.needs_references and not any(map(fields_of, references)):
            raise Unscorable(
                "json_match and json_field_f1 need references that are JSON, or tool calls in "
                f"Hermes form, and the first is {references[0]!r:.120}. "
                "Use exact_match or chrf instead."
            )
        return super().measure(evidence)

    def statistics(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """Items whose references are prose, as most turns of a chat with tools, have no weight."""
        rows = []
        for attempt in attempts:
            found = fields_of(attempt.prediction)
            expected = list(filter(None, map(fields_of, attempt.references)))
            rows.append((0.0 if found is None else self.value(found, expected), bool(expected)))
        values, weights = np.array(rows, float).T
        weights = weights if weights.any() else np.ones_like(weights)
        return np.stack([values * weights, weights], axis=1)


class JsonValid(_JsonMetric):
    name = "json_valid"
    meaning = "the share of answers that are valid JSON"
    scale = "right_or_wrong"
    needs_references = False

    def value(self, found: Counter[Field], expected: Sequence[Counter[Field]]) -> float:
        return 1.0


class JsonMatch(_JsonMetric):
    name = "json_match"
    meaning = "the share of answers in which every field is right"
    scale = "right_or_wrong"

    def value(self, found: Counter[Field], expected: Sequence[Counter[Field]]) -> float:
        return found in expected


class JsonFieldF1(_JsonMetric):
    name = "json_field_f1"
    meaning = "how many of an answer's fields are right, from 0 to 1"

    def value(self, found: Counter[Field], expected: Sequence[Counter[Field]]) -> float:
        return max((field_f1(found, fields) for fields in expected), default=0.0)
