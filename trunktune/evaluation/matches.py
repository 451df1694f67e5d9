"""Compare the candidate with one opponent, on the items that both were really asked."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from trunktune.artifacts import Stored
from trunktune.contenders.contender import Role
from trunktune.data.splits import MIN_TEST_CONVERSATIONS
from trunktune.evaluation.differences import Difference, measure_difference
from trunktune.evaluation.intervals import Interval
from trunktune.evaluation.predictions import Prediction, Results
from trunktune.metrics import metric_named
from trunktune.metrics.json_fields import parse_fields
from trunktune.metrics.metric import Metric, has_weight
from trunktune.metrics.win_rate import TIE_SCORE

MAX_LEFT_OUT_SHARE = 0.1
MAX_CONTRADICTION_SHARE = 0.5
OVERRULE_HINT = "`promote --version` overrules this."
_OTHER_METRIC_HINT = "Choose another promotion.metric, or for a suite another `metric`."


class Match(Stored):
    """One comparison. `difference` and `interval` are the candidate's score minus the opponent's.

    Under a judge, they are the candidate's win rate minus one half.
    """

    won: bool
    reason: str
    metric: str
    remedy: str = ""
    warning: str = ""
    difference: float | None = None
    interval: Interval | None = None
    items: int = 0
    conversations: int = 0
    left_out: int = 0
    is_of_pair: bool = False
    """Whether the candidate had this opponent as its fallback."""


class ComparisonError(Exception):
    """Two contenders cannot be compared fairly, and the message says why."""

    def __init__(self, reason: str, left_out: int = 0) -> None:
        super().__init__(reason)
        self.left_out = left_out


@dataclass(frozen=True)
class PairedStatistics:
    """Two contenders' statistics on the test items that have these `indexes`."""

    indexes: np.ndarray
    candidate: np.ndarray
    opponent: np.ndarray
    left_out: int

    def scores(self, metric: Metric) -> tuple[float, float]:
        return metric.total(self.candidate.sum(axis=0)), metric.total(self.opponent.sum(axis=0))


def compare(
    candidate: Results,
    opponent: Results,
    metric: Metric,
    unseen: np.ndarray,
    margin: float | None,
    seed: int,
) -> Match:
    """Test whether the candidate's gain is significantly above `margin`, which may be negative.

    Without a margin, the candidate must only not be significantly worse.
    """
    name = opponent.manifest.title
    if choice := opponent.manifest.choices.get(metric.name):
        name += f" of {choice}"
    try:
        paired = pair_statistics(candidate, opponent, metric, unseen)
    except ComparisonError as error:
        return Match(
            won=False,
            reason=f"No verdict against {name}. {error}",
            remedy=OVERRULE_HINT,
            metric=metric.name,
            left_out=error.left_out,
        )

    groups = [candidate.rows[index].group for index in paired.indexes]
    conversations = len(set(groups))
    tests_equivalence = (margin or 0) < 0 or opponent.manifest.is_served
    difference = measure_difference(
        metric, paired.candidate, paired.opponent, groups, seed, tests_equivalence
    )
    evidence = _evidence(metric, paired, difference)
    if conversations < MIN_TEST_CONVERSATIONS:
        won = False
        reason = (
            f"Too few test {candidate.manifest.unit} for a verdict against {name}: it has "
            f"{conversations}, and needs {MIN_TEST_CONVERSATIONS} ({evidence})."
        )
        remedy = (
            "Add test data, or raise data.test_fraction or evaluation.max_examples."
            f"{_identity_hint(candidate)} {OVERRULE_HINT}"
        )
    else:
        low, high = difference.gain_interval()
        won = high >= 0 if margin is None else low > margin  # Written so, NaN never wins.
        role = opponent.contender.role
        reason = f"{_outcome(name, role, metric, difference, margin or 0)} ({evidence})."
        remedy = "" if won else _remedy(role, difference, margin or 0, len(groups))
    return Match(
        won=won,
        reason=f"{reason} {difference.caveat}".strip(),
        metric=metric.name,
        remedy=remedy,
        difference=difference.value,
        interval=difference.interval,
        items=len(groups),
        conversations=conversations,
        left_out=paired.left_out,
    )


def pair_statistics(
    candidate: Results,
    opponent: Results,
    metric: Metric,
    unseen: np.ndarray,
    max_left_out_share: float = MAX_LEFT_OUT_SHARE,
) -> PairedStatistics:
    """Select the `unseen` items that test both fairly. Raise if too many must be left out."""
    if metric.name not in opponent.statistics:
        raise ComparisonError(opponent.manifest.obstacle or f"It has no {metric.name} score.")
    # The base model is never served, so it need not know the labels.
    if opponent.manifest.mismatch and opponent.contender.role in (Role.DEPLOYED, Role.RIVAL):
        raise ComparisonError(opponent.manifest.mismatch)
    if metric.counts_tokens and candidate.manifest.vocabulary != opponent.manifest.vocabulary:
        raise ComparisonError(
            f"Its {metric.name} is over other tokens, because its tokenizer differs. "
            f"{_OTHER_METRIC_HINT}"
        )
    is_deployed = opponent.contender.role is Role.DEPLOYED
    if metric.counts_tokens and is_deployed and opponent.manifest.spells_labels_otherwise:
        raise ComparisonError(
            f"It spells the labels in another way, so its {metric.name} is over other text than "
            f"it would write. {_OTHER_METRIC_HINT}"
        )
    if not unseen.any():
        raise ComparisonError(
            "Every test prompt was trained on. Evaluate on new data, for example with --data."
            f"{_identity_hint(candidate)}"
        )

    ours = candidate.statistics[metric.name]
    theirs = opponent.statistics[metric.name]
    if metric.is_pairwise:
        # The candidate wins what the opponent does not, and that is compared with all ties.
        weights = theirs[:, 1:]
        ours = np.hstack([weights - theirs[:, :1], weights])
        theirs = weights * [TIE_SCORE, 1]
    is_fair = unseen & has_weight(ours) & has_weight(theirs)
    reasons = Counter[str]()
    for index in np.flatnonzero(unseen).tolist():
        if reason := _reason_to_leave_out(metric, candidate, opponent, index):
            reasons[reason] += 1
            is_fair[index] = False
    left_out = reasons.total()
    total = left_out + int(is_fair.sum())
    if left_out > max_left_out_share * total:
        commonest = reasons.most_common(1)[0][0]
        raise ComparisonError(
            f"{left_out:,} of {total:,} test items cannot be compared. {commonest}", left_out
        )
    if not is_fair.any():
        raise ComparisonError(f"Every test item that {metric.name} applies to was trained on.")
    tally = opponent.manifest.tally if metric.is_pairwise else None
    if tally and tally.contradictions > MAX_CONTRADICTION_SHARE * tally.judged:
        raise ComparisonError(
            f"The judge contradicted itself on {tally.contradictions:,} of {tally.judged:,} pairs "
            "when the two answers were swapped. Use a stronger judge, or clearer criteria."
        )
    ours, theirs = ours[is_fair], theirs[is_fair]
    if metric.counts_tokens:  # One template may spend more tokens than another on the same text.
        theirs = np.stack([theirs[:, 0], ours[:, 1]], axis=1)
    return PairedStatistics(np.flatnonzero(is_fair), ours, theirs, left_out)


def as_cost_of_serving(match: Match, candidate: Results, served: Results) -> Match:
    """Reword a match against the candidate's own export, which only shows what serving costs."""
    pairs = list(zip(candidate.rows, served.rows, strict=True))
    reason = match.reason
    if match.difference is not None and match.interval:
        metric = metric_named(match.metric)
        sign = -1 if metric.lower_is_better else 1
        cost = sign * match.difference + 0  # Adding 0 turns -0.0 into 0.0.
        low, high = sorted(sign * end for end in match.interval)
        same = sum(ours.prediction == theirs.prediction for ours, theirs in pairs)
        reason = (
            f"The server gives the evaluated answer on {same:,} of {len(pairs):,} items. Serving "
            f"costs {metric.format_differences(cost).removeprefix('+')} of {metric.name} "
            f"(95% confidence interval {metric.format_differences(low, high)})."
        )
    # A count of 0 means that it is unknown.
    counted = [(ours, theirs) for ours, theirs in pairs if theirs.prompt_tokens]
    differing = [
        (ours, theirs)
        for ours, theirs in counted
        if ours.prompt_tokens not in (0, theirs.prompt_tokens)
    ]
    warning = ""
    if differing:
        ours, theirs = differing[0]
        warning = (
            f"The server counts other prompt tokens than the evaluated model on {len(differing):,} "
            f"of {len(counted):,} items (first: {ours.origin}, with {theirs.prompt_tokens} instead "
            f"of {ours.prompt_tokens}), so it does not use the trained prompt format. Serve this "
            "version's model.gguf as its card says."
        )
    return match.model_copy(update={"reason": reason, "warning": warning})


def _reason_to_leave_out(
    metric: Metric, candidate: Results, opponent: Results, index: int
) -> str | None:
    """Return why this item is no fair test of the two, if it is not."""
    ours, theirs = candidate.rows[index], opponent.rows[index]
    for manifest, row in ((opponent.manifest, theirs), (candidate.manifest, ours)):
        # A judge's metric is also left out where the contender answered but the judge failed.
        if metric.name in row.left_out and (row.ending == "unanswerable" or not metric.is_pairwise):
            return (
                manifest.obstacle
                or f"The prompt is too long for {manifest.title}, or its template refuses it."
            )
    if metric.is_pairwise and metric.name in theirs.left_out:
        return (
            "The judge failed, or did not reply with A, B or tie even when it was asked again. "
            "judgements.jsonl has its replies."
        )
    if metric.needs_answers and metric.needs_references and not _have_same_references(ours, theirs):
        return f"The two templates find other reasoning in the references. {_OTHER_METRIC_HINT}"
    if metric.counts_tokens and ours.target != theirs.target:
        return (
            f"Its {metric.name} is over other text, because its template, prompt.output or length "
            f"limit differs. {_OTHER_METRIC_HINT}"
        )
    if not metric.needs_answers or theirs.ending != "token_limit":
        return None
    # Without references, nothing says that a rival's long answer was a bad one.
    may_be_good = not metric.needs_references and ours.ending == "stop"
    if opponent.contender.role is Role.RIVAL and (theirs.cramped or may_be_good):
        return (
            "Its answers were truncated. Raise evaluation.max_new_tokens, or the token limit in "
            "its endpoint's options."
        )
    if theirs.cramped and not ours.cramped:
        return "It needs more tokens to answer than it was given. Raise evaluation.max_new_tokens."
    return None


def _have_same_references(ours: Prediction, theirs: Prediction) -> bool:
    return all(
        first == second or (parse_fields(first) or first) == (parse_fields(second) or second)
        for first, second in zip(ours.references, theirs.references, strict=True)
    )


def _outcome(name: str, role: Role, metric: Metric, difference: Difference, margin: float) -> str:
    low, high = difference.gain_interval()
    allowed = metric.format_margin(abs(margin))
    if low > max(margin, 0):
        return f"Significantly better than {name}"
    if low > margin:
        return f"Within the margin: at most {allowed} worse than {name}"
    if low > 0:
        setting = "margin" if role is Role.RIVAL else "min_gain"
        return f"Significantly better than {name}, but perhaps not by the {setting} of {allowed}"
    if high < margin < 0:
        return f"Significantly worse than {name}, by more than the margin of {allowed}"
    if margin < 0:
        return f"It may be more than {allowed} worse than {name}"
    if high < 0:
        return f"Significantly worse than {name}"
    return f"A tie with {name}: the difference is not significant"


def _evidence(metric: Metric, paired: PairedStatistics, difference: Difference) -> str:
    ours, theirs = paired.scores(metric)
    low, high = difference.interval
    write = metric.format_score
    if metric.is_pairwise:
        evidence = (
            f"the judge gives it a win rate of {write(ours)}, where {TIE_SCORE:.0%} is even; 95% "
            f"confidence interval {write(TIE_SCORE + low)} to {write(TIE_SCORE + high)}"
        )
    else:
        evidence = (
            f"{metric.name} {write(ours)} against {write(theirs)}; 95% confidence interval of the "
            f"difference: {metric.format_differences(low, high)}"
        )
    if paired.left_out:
        evidence += f"; {paired.left_out:,} items could not be compared"
    return evidence


def _remedy(role: Role, difference: Difference, margin: float, items: int) -> str:
    if role is Role.CONSTANT:
        return (
            "So nothing shows that the model makes use of the question. Check that the answers "
            "follow from the prompts, then train longer or on more data."
        )
    low, high = difference.gain_interval()
    if high < min(margin, 0):
        return "Read the worst answers in the report, and fix the data or the settings."
    remedy = "Train a better model"
    if low > 0:
        key = "against" if role is Role.RIVAL else "min_gain"
        remedy += f", or lower promotion.{key}"
    if needed := difference.items_needed(margin, items):
        return f"{remedy}, or add test data: at this rate it takes about {needed:,} items."
    return f"{remedy}. More test items like these would not change the outcome."


def _identity_hint(results: Results) -> str:
    """Return a sentence to append, which is empty unless most test prompts are repeats."""
    if 2 * len({row.prompt for row in results.rows}) < len(results.rows):
        return " If the chats differ by their system text alone, set data.identity: with_system."
    return ""
