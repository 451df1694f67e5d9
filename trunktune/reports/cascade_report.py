"""What the report says of a cascade: the share that the model answers, the quality and the bill."""

from statistics import fmean
from typing import Any

import numpy as np

from trunktune.artifacts import Stored
from trunktune.config import Price
from trunktune.evaluation.cascade import THRESHOLDS, CascadeResult, Pair

LOW_SHARE = 0.25
"""If the model answers less than this, the report warns that it replaces little."""


class CascadePoint(Stored):
    """At this threshold the model answers `share` of the test items, and the pair has `score`."""

    threshold: float
    share: float
    score: float


class Bill(Stored):
    """What the fallback charges for a million requests, in the currency of its price."""

    alone: float
    with_model: float


class CascadeReport(Stored):
    """Without a test split it has only the threshold. The `curve` begins with the model alone."""

    fallback: str
    metric: str
    threshold: float
    validation_items: int
    """The number of items on which the threshold was chosen, or 0 if it was not."""
    max_loss: float
    obstacle: str | None
    share: float | None = None
    score: float | None = None
    fallback_score: float | None = None
    failures: int = 0
    """How many test items that were passed on got no answer from the fallback."""
    curve: list[CascadePoint] = []
    has_price: bool = False
    bill: Bill | None = None
    requests_per_second: float | None = None

    def summary(self) -> dict[str, Any]:
        """Return `cascade` of `--summary` and of Python's `Evaluation`."""
        return self.model_dump(include={"threshold", "share", "score", "fallback_score"})

    @property
    def replaces_little(self) -> bool:
        return self.share is not None and self.share < LOW_SHARE

    def share_sentence(self) -> str:
        if self.share is None:
            return f"Below a confidence of {self.threshold:g}, {self.fallback} answers."
        # A share that is not quite all or none must not be rounded to that.
        digits = 1 if 0 < min(self.share, 1 - self.share) < 0.01 else 0
        share = f"{self.share:.{digits}%} of the test items"
        if self.replaces_little:
            return (
                f"The model answers only {share} itself, at a confidence of {self.threshold:g} or "
                f"more, so it replaces little of {self.fallback}."
            )
        rest = f", and passes the rest to {self.fallback}" if self.share < 1 else ""
        return (
            f"The model answers {share} itself, at a confidence of {self.threshold:g} or "
            f"more{rest}."
        )

    def bill_sentence(self) -> str:
        if self.bill is None:
            unknown = f"{self.fallback} reported no token counts, so its bill is not known."
            return unknown if self.has_price else ""
        return (
            f"For a million requests, the bill of {self.fallback} is {self.bill.with_model:,.2f} "
            f"with the model and {self.bill.alone:,.2f} without it."
        )

    def speed_sentence(self) -> str:
        if not self.requests_per_second:
            return ""
        digits = 0 if self.requests_per_second >= 10 else 2
        return (
            f"In this evaluation the model answered {self.requests_per_second:,.{digits}f} "
            "requests a second, in batches."
        )


def report_cascade(cascade: CascadeResult, items: np.ndarray) -> CascadeReport:
    """`items` says which of the test items count."""
    settings = cascade.settings
    threshold = cascade.threshold.value
    untested = CascadeReport(
        fallback=settings.fallback,
        metric=settings.metric,
        threshold=threshold,
        validation_items=cascade.threshold.items,
        max_loss=settings.max_loss,
        obstacle=cascade.threshold.obstacle,
    )
    pair = cascade.pair
    if pair is None:
        return untested
    chosen = _point(pair, threshold, items)
    passed_on = items & ~pair.is_confident(threshold)
    seconds = pair.model.manifest.cost.seconds
    thresholds = sorted({0.0, 0.1, 0.2, *THRESHOLDS, threshold})
    measured = {
        "metric": pair.metric.name,
        "share": chosen.share,
        "score": chosen.score,
        "fallback_score": pair.score(pair.fallback, items),
        "failures": int((passed_on & pair.fallback_failed).sum()),
        "curve": [_point(pair, each, items) for each in thresholds],
        "has_price": settings.price is not None,
        "bill": _bill(pair, settings.price, items, passed_on) if settings.price else None,
        "requests_per_second": 1 / seconds if seconds else None,
    }
    return untested.model_copy(update=measured)


def _point(pair: Pair, threshold: float, items: np.ndarray) -> CascadePoint:
    share = pair.is_confident(threshold)[items].mean()
    score = pair.score(pair.results(threshold), items)
    return CascadePoint(threshold=threshold, share=share, score=score)


def _bill(pair: Pair, price: Price, items: np.ndarray, passed_on: np.ndarray) -> Bill | None:
    """Each item costs its own tokens, because doubtful questions may be longer than the rest."""
    # A price for a million tokens, times one request's tokens, is that of a million requests.
    costs = {
        index: price.input * row.prompt_tokens + price.output * row.answer_tokens
        for index, row in enumerate(pair.fallback.rows)
        if items[index] and row.prompt_tokens
    }
    if not costs:
        return None
    alone = fmean(costs.values())
    paid = sum(costs.get(index, alone) for index in np.flatnonzero(passed_on).tolist())
    return Bill(alone=alone, with_model=paid / int(items.sum()))
