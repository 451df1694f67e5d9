"""Check a suite: cases that must score above a floor, or not much worse than they did before."""

from collections.abc import Iterator, Sequence

import numpy as np

from trunktune.artifacts import Stored
from trunktune.config import SuiteRule
from trunktune.errors import counted
from trunktune.evaluation.matches import OVERRULE_HINT, ComparisonError, pair_statistics
from trunktune.evaluation.predictions import Results
from trunktune.metrics import metric_named
from trunktune.metrics.metric import Metric

MAX_ORIGINS_LISTED = 3
TOLERANCE = 1e-9


class Case(Stored):
    """A case that the report lists. `before` is the best score of any opponent on it."""

    origin: str
    prompt: str
    reference: str
    prediction: str
    score: float | None
    before: float | None


class SuiteResult(Stored):
    """`scores` are by contender. `trained` are the cases whose prompts were trained on.

    `headline` counts the `broken` cases, as in "2 of 4 golden cases are wrong".
    """

    name: str
    passed: bool
    headline: str
    reason: str
    metric: str
    cases: int
    scores: dict[str, float]
    broken: list[Case]
    trained: list[Case]
    notes: list[str]


def check_suite(candidate: Results, opponents: Sequence[Results]) -> SuiteResult:
    """Only a suite with a `max_drop` has `opponents`: the base model and the deployed versions."""
    rule = candidate.manifest.suite
    assert rule and rule.metric and candidate.manifest.name
    metric = metric_named(rule.metric)
    unscored, failing, trained = [], [], []
    for index, row in enumerate(candidate.rows):
        earlier = (each.rows[index].scores.get(metric.name) for each in opponents if each.rows)
        best_of = min if metric.lower_is_better else max
        case = Case(
            origin=row.origin,
            prompt=row.prompt,
            reference=row.references[0] if row.references else "",
            prediction=row.prediction,
            score=row.scores.get(metric.name),
            before=best_of((score for score in earlier if score is not None), default=None),
        )
        if case.score is None:
            unscored.append(case)
        if _shortfall(case, rule, metric) > TOLERANCE:
            failing.append(case)
        if row.seen_in_training:
            trained.append(case)
    failing.sort(key=lambda case: _shortfall(case, rule, metric), reverse=True)
    broken = unscored + failing

    conditions = list(_conditions(candidate, opponents, rule, metric))
    passed = all(is_met for is_met, _ in conditions)
    sentences = [sentence for is_met, sentence in conditions if passed or not is_met]
    headline = _headline(candidate, rule, metric, len(unscored), len(failing))
    if broken and not passed:
        sentences.insert(0, f"{headline} ({_origins(broken)}).")
        sentences.append("Read the answers in the report, and fix the training data.")
    if trained:
        count = counted(len(trained), "case")
        sentences.append(f"{count} ({_origins(trained)}) had a prompt that was trained on.")
    return SuiteResult(
        name=candidate.manifest.name,
        passed=passed,
        headline=headline,
        reason=" ".join(sentences),
        metric=metric.name,
        cases=len(candidate.rows),
        scores={
            results.contender.name: results.manifest.scores[metric.name]
            for results in (candidate, *opponents)
            if metric.name in results.manifest.scores
        },
        broken=broken,
        trained=trained,
        notes=candidate.manifest.data_notes,
    )


def _headline(
    candidate: Results, rule: SuiteRule, metric: Metric, unscored: int, failing: int
) -> str:
    count = unscored + failing
    verb = "is" if count == 1 else "are"
    if unscored:
        fault = "failed or could not be scored" if failing else "could not be scored"
    elif metric.scale_of(candidate.statistics[metric.name]) == "right_or_wrong":
        # Without a floor, a case that every opponent gets wrong too does not count.
        fault = f"{verb} wrong" if rule.floor else f"{verb} newly wrong"
    elif rule.max_drop is None:
        fault = "missed the floor"
    else:
        fault = "got worse" if rule.floor is None else "missed the floor or got worse"
    cases = counted(len(candidate.rows), f"{candidate.manifest.name} case")
    return f"{count:,} of {cases} {fault}"


def _shortfall(case: Case, rule: SuiteRule, metric: Metric) -> float:
    """Return by how much the case misses the floor or exceeds the allowed drop, if it does."""
    if case.score is None:
        return 0
    sign = -1 if metric.lower_is_better else 1
    below_floor = 0 if rule.floor is None else sign * (rule.floor - case.score)
    if case.before is None:
        return below_floor
    return max(below_floor, sign * (case.before - case.score) - (rule.max_drop or 0))


def _conditions(
    candidate: Results, opponents: Sequence[Results], rule: SuiteRule, metric: Metric
) -> Iterator[tuple[bool, str]]:
    """Yield whether each of the suite's conditions is met, with a sentence that says so."""
    manifest = candidate.manifest
    name = metric.name
    if unasked := sum(name in row.left_out for row in candidate.rows):
        too_long = "The prompt is too long for the model, or its template refuses it."
        count = f"{unasked:,} of the suite's {manifest.items:,} cases"
        yield False, f"{count} could not be asked. {manifest.obstacle or too_long}"
        return
    if unscored := [row.origin for row in candidate.rows if row.scores.get(name) is None]:
        yield False, f"{unscored[0]} has no {name} score. Fix its answer, or use another metric."
        return
    on_all = list(
        _rule_conditions(candidate, opponents, rule, metric, np.ones(manifest.items, bool))
    )
    yield from on_all
    # A case that was trained on counts if it breaks, but must not make up for one that does.
    is_new = np.array([not row.seen_in_training for row in candidate.rows])
    if not is_new.any():
        yield False, "Every case was trained on, so the suite shows nothing. Add new cases."
    elif not is_new.all() and all(is_met for is_met, _ in on_all):
        for is_met, sentence in _rule_conditions(candidate, opponents, rule, metric, is_new):
            if not is_met:
                yield False, f"It passes only with the cases that were trained on. {sentence}"


def _rule_conditions(
    candidate: Results,
    opponents: Sequence[Results],
    rule: SuiteRule,
    metric: Metric,
    cases: np.ndarray,
) -> Iterator[tuple[bool, str]]:
    """Yield the conditions of the floor and of the allowed drop, on the cases that are marked."""
    name = metric.name
    write = metric.format_score
    sign = -1 if metric.lower_is_better else 1
    if rule.floor is not None:
        score = metric.total(candidate.statistics[name][cases].sum(axis=0))
        is_met = sign * (score - rule.floor) >= -TOLERANCE
        verb = "meets" if is_met else "misses"
        floor = metric.format_floor(rule.floor)
        yield is_met, f"Its {name} of {write(score)} {verb} the suite's floor of {floor}."
    if rule.max_drop is None:
        return
    for opponent in opponents:
        title = opponent.manifest.title
        try:
            paired = pair_statistics(candidate, opponent, metric, cases, max_left_out_share=0)
        except ComparisonError as error:
            yield False, f"It cannot be compared with {title}. {error} {OVERRULE_HINT}"
            continue
        score, before = paired.scores(metric)
        is_met = sign * (before - score) <= rule.max_drop + TOLERANCE
        drop = f"{'at most' if is_met else 'more than'} {metric.format_margin(rule.max_drop)}"
        theirs = f"the {write(before)} of {title}"
        yield is_met, f"Its {name} of {write(score)} is {drop} worse than {theirs}."


def _origins(cases: list[Case]) -> str:
    origins = "; ".join(case.origin for case in cases[:MAX_ORIGINS_LISTED])
    if len(cases) > MAX_ORIGINS_LISTED:
        origins += "; …"
    return origins
