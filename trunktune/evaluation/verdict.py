"""The promotion rule: a pure function from results and settings to a list of named checks."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from trunktune.artifacts import Stored
from trunktune.config import PromotionConfig
from trunktune.contenders.contender import BASE, CONSTANT, DEPLOYED, INCUMBENT, Contender, Role
from trunktune.data.similarity import most_repeated
from trunktune.evaluation.cascade import CascadeResult
from trunktune.evaluation.intervals import Interval
from trunktune.evaluation.matches import (
    MAX_LEFT_OUT_SHARE,
    OVERRULE_HINT,
    Match,
    as_cost_of_serving,
    compare,
)
from trunktune.evaluation.predictions import Prediction, Results
from trunktune.evaluation.suites import SuiteResult
from trunktune.metrics import metric_named
from trunktune.metrics.metric import Metric, has_weight

MIN_TEACHER_AGREEMENT = 0.99
"""A rival that agrees with this share of the references has probably written them."""
DOMINANT_SHARE = 0.9
"""A candidate that gives one answer this often, or nearly that one, may ignore the question."""
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class Check(Stored):
    name: str
    passed: bool
    reason: str


class Verdict(Stored):
    """`better` says that the checks of `decide` passed. A promotion may add further checks.

    The figures are those against the `main_opponent`. `matches` has them for every contender,
    including rivals that are no check.
    """

    better: bool
    reason: str
    against: str | None = None
    metric: str | None = None
    difference: float | None = None
    interval: Interval | None = None
    items: int = 0
    conversations: int = 0
    seen_items: int = 0
    left_out_items: int = 0
    checks: list[Check] = []
    matches: dict[str, Match] = {}

    @property
    def passed(self) -> bool:
        return self.better and all(check.passed for check in self.checks)

    @property
    def other_matches(self) -> dict[str, Match]:
        """The comparisons with those rivals that are only shown, and cannot block a promotion."""
        checked = {check.name for check in self.checks}
        return {name: match for name, match in self.matches.items() if name not in checked}

    def with_check(self, check: Check) -> Self:
        reason = check.reason if self.passed and not check.passed else self.reason
        return self.model_copy(update={"checks": [*self.checks, check], "reason": reason})


def decide(
    candidate: Results,
    opponents: Sequence[Results],
    rule: PromotionConfig,
    seed: int,
    suites: Sequence[SuiteResult] = (),
    cascade: CascadeResult | None = None,
) -> Verdict:
    """Compare the candidate with every other contender. The base model must be among them.

    Against the fallback of a `cascade`, the pair of the two stands in for the candidate.
    """
    suite_checks = [Check(name=s.name, passed=s.passed, reason=s.reason) for s in suites]

    def no_verdict(reason: str, opponent: Contender, against: str | None = None) -> Verdict:
        checks = [Check(name=opponent.name, passed=False, reason=reason), *suite_checks]
        return Verdict(better=False, reason=reason, against=against, checks=checks)

    if not candidate.rows:
        reason = (
            "There is no test split, so evaluation and promotion are skipped. Add a test file, or "
            f"raise data.test_fraction. {OVERRULE_HINT}"
        )
        return no_verdict(reason, BASE)

    results = {opponent.contender: opponent for opponent in opponents}
    main = main_opponent(results)
    against = results[main].manifest.title if main.role is Role.DEPLOYED else main.name
    metric = metric_named(rule.metric or next(iter(candidate.statistics)))
    floors = {metric_named(name).name: floor for name, floor in rule.floors.items()}
    if missing := sorted({metric.name, *floors} - set(candidate.statistics)):
        reason = f"Raw text is scored by loss alone, not by {missing[0]}. Name loss in `promotion`."
        return no_verdict(reason, main, against)

    unseen = unseen_by([candidate, *opponents])
    if cascade:
        default = {cascade.settings.fallback: cascade.settings.default_margin}
        rule = rule.model_copy(update={"against": default | rule.against})
    margins = required_margins(results, rule)
    matches = {
        contender.name: _explained_match(
            candidate, results[contender], metric, unseen, margins, seed
        )
        for contender in dict.fromkeys([*margins, *results])
    }
    if cascade:
        matches[cascade.settings.fallback] = _match_of_pair(cascade, unseen, margins, seed)
    checks = []
    for contender in margins:
        match = matches[contender.name]
        check = Check(name=contender.name, passed=match.won, reason=match.reason)
        if contender == CONSTANT and (collapse := _collapse(candidate)):
            check = Check(name=contender.name, passed=False, reason=collapse)
        checks.append(check)
    if floors:
        checks.append(_check_floors(candidate, unseen, floors))
    checks += suite_checks
    failed = [check for check in checks if not check.passed]
    main_match = matches[main.name]
    return Verdict(
        better=not failed,
        reason=(failed or checks)[0].reason,
        against=against,
        metric=metric.name,
        difference=main_match.difference,
        interval=main_match.interval,
        items=main_match.items,
        conversations=main_match.conversations,
        seen_items=int((~unseen).sum()),
        left_out_items=main_match.left_out,
        checks=checks,
        matches=matches,
    )


def main_opponent(contenders: Collection[Contender]) -> Contender:
    """Return the version that the candidate would replace, or else the base model."""
    return INCUMBENT if INCUMBENT in contenders else BASE


def required_margins(
    opponents: Mapping[Contender, Results], rule: PromotionConfig
) -> dict[Contender, float | None]:
    """Return by how much the candidate must beat each opponent, in the order of the checks.

    None is for a rival without a margin, and a rival that is only shown has no entry. Margins are
    kept apart from the contenders, so that a new margin leaves their evaluation cached.
    """
    margins: dict[Contender, float | None] = {}
    for contender in DEPLOYED:
        if contender in opponents:
            margins[contender] = rule.min_gain
    margins[BASE] = max(rule.min_gain, 0.0) if main_opponent(opponents) == BASE else 0.0
    if CONSTANT in opponents:
        margins[CONSTANT] = 0.0
    for name, margin in rule.against.items():
        if margin is not None:
            margins[Contender(name=name, role=Role.RIVAL)] = margin
    for contender, results in opponents.items():
        is_unlisted = contender.role is Role.RIVAL and contender.name not in rule.against
        if is_unlisted and not results.manifest.is_export:
            margins[contender] = None
    return margins


def unseen_by(contenders: Iterable[Results]) -> np.ndarray:
    """Return, for each item, whether none of the contenders was trained on it."""
    seen = [[row.seen_in_training for row in each.rows] for each in contenders if each.rows]
    return np.asarray(~np.any(seen, axis=0))


def _explained_match(
    candidate: Results,
    opponent: Results,
    metric: Metric,
    unseen: np.ndarray,
    margins: Mapping[Contender, float | None],
    seed: int,
) -> Match:
    """Return the match, with all that the user should know about it in its `reason`."""
    contender = opponent.contender
    is_check = contender in margins
    margin = margins.get(contender)
    scores = opponent.manifest.scores
    metrics = [metric]
    if margin is None and scores and metric.name not in scores:
        # A rival that only writes answers has no loss. It blocks if it is better by any metric.
        metrics = [metric_named(name) for name in scores]
    matches = [
        compare(candidate, opponent, each, unseen, margin if is_check else 0.0, seed)
        for each in metrics
    ]
    match = next((each for each in matches if is_check and not each.won), matches[0])
    if opponent.manifest.is_served and not is_check:
        match = as_cost_of_serving(match, candidate, opponent)
    sentences = [match.reason, match.warning]
    if is_check:
        sentences.append(match.remedy)
    if is_check and margin is None and not match.won:
        sentences.append(
            f"To only show this rival, set promotion.against: {{{contender.name}: null}}."
        )
    reason = " ".join(
        filter(None, [*sentences, opponent.manifest.note, _teacher_warning(opponent)])
    )
    return match.model_copy(update={"reason": reason, "remedy": ""})


def _match_of_pair(
    cascade: CascadeResult, unseen: np.ndarray, margins: Mapping[Contender, float | None], seed: int
) -> Match:
    pair = cascade.pair
    assert pair
    name = cascade.settings.fallback
    if obstacle := cascade.threshold.obstacle:
        reason = f"No verdict against {name}. {obstacle} {OVERRULE_HINT}"
        return Match(won=False, reason=reason, metric=pair.metric.name, is_of_pair=True)
    threshold = cascade.threshold.value
    results = pair.results(threshold)
    match = _explained_match(results, pair.fallback, pair.metric, unseen, margins, seed)
    reason = f"With {name} as its fallback, {match.reason[0].lower()}{match.reason[1:]}"
    is_behind = (-1 if pair.metric.lower_is_better else 1) * (match.difference or 0) < 0
    if pair.fallback.contender in margins and not match.won and is_behind:
        is_chosen = cascade.settings.min_confidence is None
        change = "lower serving.max_loss" if is_chosen else "raise serving.min_confidence"
        keep = ", and keep the margin in promotion.against" if is_chosen else ""
        reason += f" To pass more items on to {name}, {change}{keep}."
    return match.model_copy(update={"reason": reason, "is_of_pair": True})


def _collapse(candidate: Results) -> str | None:
    """Return a reason to fail if it has one answer to the items that have no references.

    Where most items have references, the constant baseline gives that answer and is compared.
    """
    asked = [row for row in candidate.rows if row.ending in ("stop", "token_limit")]
    rows = [row for row in asked if not row.references]
    answers = [row.prediction for row in rows]
    if 2 * len(answers) <= len(asked):
        return None
    text, count = most_repeated(answers)
    if count < DOMINANT_SHARE * len(answers) or _state_varying_numbers(rows, text):
        return None
    return (
        f"{count:,} of its {len(answers):,} answers are {text!r:.80} or nearly that, and no "
        "references say that they should be. Use a reward that depends on the question, or raise "
        "training.rlhf.kl_penalty. If the answers should be alike, add references to the test data."
    )


def _state_varying_numbers(rows: Sequence[Prediction], typical: str) -> bool:
    """Return whether most answers put numbers of their own into the wording of `typical`.

    "The answer is 17" and "The answer is 42" are different answers. The commonest numbers do not
    count, nor do those copied from the prompt. A change of words may be mere rewording.
    """
    wording = _NUMBER.split(typical)
    stated = Counter(
        frozenset(_NUMBER.findall(row.prediction)).difference(_NUMBER.findall(row.prompt))
        for row in rows
        if _NUMBER.split(row.prediction) == wording
    )
    return 2 * (stated.total() - max(stated.values())) > len(rows)


def _teacher_warning(rival: Results) -> str | None:
    rows = [row for row in rival.rows if row.references and row.ending in ("stop", "token_limit")]
    if not rival.manifest.may_be_teacher or not rows:
        return None
    agreeing = sum(row.prediction.strip() in map(str.strip, row.references) for row in rows)
    if agreeing < MIN_TEACHER_AGREEMENT * len(rows):
        return None
    return (
        f"The answers of {rival.manifest.title} equal the test labels. If it wrote them, this is "
        "agreement with it, not accuracy."
    )


def _check_floors(candidate: Results, unseen: np.ndarray, floors: Mapping[str, float]) -> Check:
    met = []
    missed = []
    for name, floor in floors.items():
        metric = metric_named(name)
        rows = candidate.statistics[name][unseen]
        left_out = int(np.array([name in row.left_out for row in candidate.rows])[unseen].sum())
        total = left_out + int(has_weight(rows).sum())
        if not total or left_out > MAX_LEFT_OUT_SHARE * total:
            missed.append(f"Too few test items could be scored to check the floor of {name}.")
            continue
        value = metric.total(rows.sum(axis=0))
        is_met = value <= floor if metric.lower_is_better else value >= floor
        its_score = f"Its {name} of {metric.format_score(value)}"
        if is_met:
            met.append(f"{its_score} meets the floor of {metric.format_floor(floor)}.")
        else:
            missed.append(f"{its_score} misses the floor of {metric.format_floor(floor)}.")
    if missed:
        missed.append("Train a better model, or change promotion.floors.")
    return Check(name="floors", passed=not missed, reason=" ".join(missed or met))
