"""The Prometheus metrics of one server. No label's value comes from a caller."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_CONFIDENCES = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "trunktune", "registry": self.registry}
        self._requests = Counter(
            "requests", "Requests. Status 499 is a caller who left.", ["route", "status"], **ours
        )
        self._seconds = Histogram(
            "request_seconds", "Time to the end of a response.", ["route"], buckets=_SECONDS, **ours
        )
        self._answers = Counter(
            "answers", "Answers.", ["version", "answered_by", "below_threshold"], **ours
        )
        self._confidence = Histogram(
            "confidence", "The model's confidence, whoever answered.", buckets=_CONFIDENCES, **ours
        )
        self.waiting = Gauge("waiting", "Questions that wait for the model.", **ours)
        self.at_fallback = Gauge("at_fallback", "Questions that wait for the fallback.", **ours)
        self.fallback_failures = Counter(
            "fallback_failures", "Questions that the fallback did not answer.", **ours
        )
        self.log_failures = Counter("log_failures", "Records that could not be logged.", **ours)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answer(self, version: str | None, fields: Mapping[str, Any]) -> None:
        is_below = "true" if fields.get("below_threshold") else "false"
        self._answers.labels(version or "", fields["answered_by"], is_below).inc()
        if fields["confidence"] is not None:
            self._confidence.observe(fields["confidence"])
