"""Is the candidate better? A paired bootstrap over conversations, and the promotion rule."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trunktune.config import PromotionConfig
from trunktune.evaluation.metrics import score
from trunktune.evaluation.names import FEWEST_CONVERSATIONS, LOWER_IS_BETTER, label
from trunktune.evaluation.predictions import Predictions

RESAMPLES = 4000

Interval = tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    """`difference` and `interval` are the candidate's score less the rival's."""

    better: bool
    reason: str
    against: str | None = None
    metric: str | None = None
    difference: float | None = None
    interval: Interval | None = None
    items: int = 0
    conversations: int = 0
    seen_items: int = 0


def resampled_scores(metric: str, rows: np.ndarray, groups: Sequence[str], seed: int) -> np.ndarray:
    """The metric on resamples of whole groups. One seed draws the same groups for every model."""
    names, members = np.unique(groups, return_inverse=True)
    totals = np.zeros((len(names), *rows.shape[1:]))
    np.add.at(totals, members, rows)
    samples = (np.tensordot(draws, totals, 1) for draws in _draws(len(names), seed))
    if rows.shape[1:] == (2,):  # A mean needs no call per resample.
        sums = np.concatenate(list(samples))
        return sums[:, 0] / np.maximum(sums[:, 1], 1)
    return np.array([score(metric, sample) for batch in samples for sample in batch])


def _draws(groups: int, seed: int) -> Iterator[np.ndarray]:
    """How often each group is drawn, a hundred resamples at a time."""
    generator = np.random.default_rng(seed)
    for _ in range(RESAMPLES // 100):
        drawn = generator.integers(groups, size=(100, groups)) + groups * np.arange(100)[:, None]
        yield np.bincount(drawn.ravel(), minlength=100 * groups).reshape(100, groups).astype(float)


def interval_of(samples: np.ndarray) -> Interval:
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def paired_interval(
    metric: str, candidate: np.ndarray, rival: np.ndarray, groups: Sequence[str], seed: int
) -> Interval:
    ours, theirs = (resampled_scores(metric, rows, groups, seed) for rows in (candidate, rival))
    return interval_of(ours - theirs)


def seen_by_any(contenders: Iterable[Predictions], seen: Collection[str]) -> np.ndarray:
    """For each item. Each contender hashes a prompt by the columns that it was trained on."""
    return np.any([[row["prompt_hash"] in seen for row in own.rows()] for own in contenders], 0)


def judge(
    candidate: Predictions,
    rival: Predictions,
    against: str,
    seen: Collection[str],
    rule: PromotionConfig,
    seed: int,
    base_title: str = "the base model",
) -> Verdict:
    rows = candidate.rows()
    if not rows:
        return Verdict(False, "There is no test split, so evaluation and promotion are skipped.")
    metric = label(rule.metric or candidate.facts["metrics"][0])
    floors = {label(name): floor for name, floor in rule.floors.items()}
    if missing := {metric, *floors} - set(candidate.facts["metrics"]):
        return Verdict(False, f"Raw text is scored by loss alone, not by {missing.pop()}.", against)

    if metric == "loss" and candidate.facts.get("vocabulary") != rival.facts.get("vocabulary"):
        reason = f"The loss of {against} is over other tokens. Set promotion.metric to another."
        return Verdict(False, reason, against)

    unseen = ~seen_by_any([candidate, rival], seen)
    seen_items = int((~unseen).sum())
    if not unseen.any():
        reason = "Every test prompt was trained on, so there is no evidence either way."
        return Verdict(False, reason, against, metric, seen_items=seen_items)
    ours, theirs = (model.statistics(metric)[unseen] for model in (candidate, rival))
    groups = np.array([row["group"] for row in rows])[unseen]
    # An item that the metric does not apply to is no evidence.
    applies = (ours != 0).reshape(len(ours), -1).any(axis=1)
    conversations = len(set(groups[applies]))
    difference = score(metric, ours.sum(axis=0)) - score(metric, theirs.sum(axis=0))
    low, high = paired_interval(metric, ours, theirs, groups.tolist(), seed)

    least, most = (-high, -low) if metric in LOWER_IS_BETTER else (low, high)
    name = base_title if against == "base" else against
    evidence = f"{metric} {difference:+.3f}, 95% interval {low:+.3f} to {high:+.3f}"
    better = False
    if conversations < FEWEST_CONVERSATIONS:
        reason = (
            f"Too few test conversations to judge against {name}: {conversations}, "
            f"and a verdict needs {FEWEST_CONVERSATIONS} ({evidence})."
        )
    elif most < 0:
        reason = f"Worse than {name} ({evidence})."
    elif least <= 0:
        reason = f"A tie with {name}: the difference may be chance ({evidence})."
    elif least <= rule.min_gain:
        reason = (
            f"Better than {name}, but not surely by the min_gain of {rule.min_gain} ({evidence})."
        )
    elif unmet := _unmet_floor(candidate, unseen, floors):
        reason = f"Better than {name} ({evidence}), but {unmet}."
    else:
        better, reason = True, f"Better than {name} ({evidence})."
    return Verdict(
        better,
        reason,
        against,
        metric,
        difference,
        (low, high),
        len(ours),
        conversations,
        seen_items,
    )


def _unmet_floor(
    candidate: Predictions, unseen: np.ndarray, floors: dict[str, float]
) -> str | None:
    for metric, floor in floors.items():
        value = score(metric, candidate.statistics(metric)[unseen].sum(axis=0))
        if value > floor if metric in LOWER_IS_BETTER else value < floor:
            return f"its {metric} of {value:.3f} misses the floor of {floor}"
    return None
