"""From the jobs' predictions to the verdict and its report."""

from collections.abc import Iterable, Mapping, Sequence

from trunktune.config import CascadeSettings, Price, PromotionConfig
from trunktune.contenders.contender import CANDIDATE, Contender, Role
from trunktune.evaluation.cascade import CascadeResult, evaluate_cascade
from trunktune.evaluation.judge.judgements import Judgements
from trunktune.evaluation.predictions import Predictions, Results, on_split
from trunktune.evaluation.suites import SuiteResult, check_suite
from trunktune.evaluation.verdict import decide, main_opponent
from trunktune.reports.page import Findings, write_report
from trunktune.reports.report import Report


def decide_and_report(
    predictions: Sequence[Predictions],
    rule: PromotionConfig | None,
    seed: int,
    slices: Mapping[str, Sequence[str]] | None = None,
    judgements: Judgements | None = None,
    versions_met: int | None = None,
    fallback: CascadeSettings | None = None,
    prices: Mapping[str, Price] | None = None,
) -> Report:
    """Decide on the predictions of all jobs, and write the report that holds the verdict."""
    tested = on_split(predictions, "test")
    results = {contender.name: answers.results() for contender, answers in tested.items()}
    if judgements:
        results = judgements.added_to(results, main_opponent(tested).name)
    opponents = [each for each in results.values() if each.contender != CANDIDATE]
    suites = _check_suites(predictions)
    cascade = _evaluate_cascade(fallback, results, predictions) if fallback else None
    rule = rule or PromotionConfig()
    verdict = decide(results[CANDIDATE.name], opponents, rule, seed, suites, cascade)
    return write_report(
        Findings(
            verdict,
            results,
            suites,
            slices or {},
            judgements,
            versions_met,
            seed,
            cascade,
            prices or {},
        )
    )


def _evaluate_cascade(
    settings: CascadeSettings, tested: Mapping[str, Results], predictions: Iterable[Predictions]
) -> CascadeResult:
    validated = None
    if answers := on_split(predictions, "validation"):
        fallback = Contender(name=settings.fallback, role=Role.RIVAL)
        validated = answers[CANDIDATE].results(), answers[fallback].results()
    return evaluate_cascade(
        settings, (tested[CANDIDATE.name], tested[settings.fallback]), validated
    )


def _check_suites(predictions: Iterable[Predictions]) -> list[SuiteResult]:
    by_suite: dict[str | None, list[Predictions]] = {}
    for answers in predictions:
        if answers.manifest.suite:
            by_suite.setdefault(answers.manifest.name, []).append(answers)
    # The job list has a suite's candidate first.
    return [
        check_suite(candidate.results(), [other.results() for other in others])
        for candidate, *others in by_suite.values()
    ]
