"""The report's first screen says what was trained, how it compared, and what came of it."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from trunktune.artifacts import Stored
from trunktune.contenders.contender import BASE, BUILT_IN_CONTENDERS, CANDIDATE, INCUMBENT, Role
from trunktune.data.addresses import is_hub_id, without_query
from trunktune.data.splits import MIN_TEST_CONVERSATIONS
from trunktune.evaluation.matches import Match
from trunktune.evaluation.predictions import TrainingSummary
from trunktune.evaluation.slices import Score
from trunktune.evaluation.verdict import Verdict

_BUILT_IN_ROLES = {contender.name: contender.role for contender in BUILT_IN_CONTENDERS}
_LABELS_OF_CHECKS_WITHOUT_BARS = {
    BASE.name: "Base model",
    "floors": "Minimum scores",
    "export": "Export",
    "rollback": "Rollback",
}


def _short_name(source: str) -> str:
    return source if is_hub_id(source) else PurePosixPath(without_query(source)).name


SourceName = Annotated[str, AfterValidator(_short_name)]


class Outcome(Stored):
    """What happened after the comparison, which no cached step can know."""

    date: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")
    model: str | None = None
    version: str | None = None
    trained_on: SourceName | None = None
    tested_on: SourceName | None = None
    stage: str | None = None
    promoted: bool = False
    is_evaluation: bool = False
    stage_today: str | None = None
    """Where the version is now, if the page is written again after that has changed."""
    against: str | None = None
    differences: dict[str, list[str]] = {}
    """The settings that differ, each with its value in this version and in version `against`."""

    @property
    def subject(self) -> str:
        return f"Version {self.version} of {self.model}" if self.version else "The tuned model"

    def headline(self, passed: bool) -> str:
        if self.is_evaluation:
            return f"{self.subject} {'passes every check' if passed else 'does not pass'}"
        if self.promoted:
            return f"{self.subject} was promoted to {self.stage}"
        if passed:
            return f"{self.subject} passed every check, and was stored without a stage"
        return f"{self.subject} was not promoted, and was not deployed"


class Bar(Stored):
    """One contender in the chart of scores."""

    name: str
    label: str
    description: str
    score: Score | None
    is_served: bool = False
    """Whether it is the candidate's own export, behind a server."""

    @property
    def is_candidate(self) -> bool:
        return self.name == CANDIDATE.name

    @property
    def is_incumbent(self) -> bool:
        return self.name == INCUMBENT.name


class NearDuplicates(Stored):
    """How many of the items that count training nearly has, and each score without them."""

    items: int
    scores: dict[str, Score]


class Overview(Stored):
    """`bars` show `metric` on the items that no contender was trained on, the best first."""

    training: TrainingSummary | None
    steps: int
    records_met: int
    metric: str | None
    meaning: str
    lower_is_better: bool
    is_share: bool
    is_pairwise: bool
    bars: list[Bar]
    all_items: int | None
    unit: str
    is_held_out: bool
    versions_met: int | None
    note: str | None
    near_duplicates: NearDuplicates | None = None
    conflicts: int = 0
    """How many items have records with different labels."""

    @property
    def labels(self) -> dict[str, str]:
        return _LABELS_OF_CHECKS_WITHOUT_BARS | {bar.name: bar.label for bar in self.bars}

    def label(self, name: str) -> str:
        """Return what the page calls the contender or the check with this name."""
        return self.labels.get(name, name)

    def format_score(self, value: float) -> str:
        return f"{value:.1%}" if self.is_share else f"{value:.3f}"

    def axis_position(self, value: float) -> str:
        """Return a CSS percentage along the chart's axis, which begins at 0 or below."""
        ends = [0.0, 1.0] if self.is_share else [0.0]
        for bar in self.bars:
            if bar.score:
                ends += [bar.score.low, bar.score.high]
        span = max(ends) - min(ends)
        return f"{100 * (value - min(ends)) / (span or 1):.2f}%"

    def summarize(self, verdict: Verdict, skipped: Collection[str] = ()) -> list[str]:
        """Return a few sentences on the failed checks, of which the strongest opponent's is first.

        If the candidate lost to nobody, they end with how it compares with the strongest. The
        caller words the `skipped` checks itself.
        """
        places = {bar.name: place for place, bar in enumerate(self.bars)}
        failed = [check for check in verdict.checks if not check.passed]
        failed.sort(key=lambda check: places.get(check.name, len(places)))
        defeats = []
        sentences = []
        for check in failed:
            if check.name in skipped:
                continue
            match = verdict.matches.get(check.name)
            # A check may fail for more than its match.
            if match is None or match.reason != check.reason or not self._is_in_chart(match):
                sentences.append(check.reason)
            elif match.conversations < MIN_TEST_CONVERSATIONS:
                sentences.append("There are too few test items for a verdict.")
            else:
                defeats.append(self._comparison(check.name, match, has_failed=True))
        if defeats:
            sentences.insert(0, f"{self._its_score()}, which is {', and '.join(defeats)}.")
        if not any(check.name in verdict.matches for check in failed):
            sentences += self._against_the_strongest(verdict)
        return list(dict.fromkeys(sentences))

    def _against_the_strongest(self, verdict: Verdict) -> list[str]:
        matches = verdict.matches
        opponents = [bar.name for bar in self.bars if bar.score and not bar.is_served]
        compared = [name for name in opponents if name in matches and matches[name].interval]
        if not compared:
            return [verdict.reason] if verdict.passed else []
        name = compared[0]
        match = matches[name]
        sentences = [f"The strongest alternative is {self.name_in_sentence(name)}.", match.reason]
        if self._is_in_chart(match) and match.conversations >= MIN_TEST_CONVERSATIONS:
            comparison = self._comparison(name, match, has_failed=False)
            sentences = [f"{self._its_score()}, which is {comparison}, the strongest alternative."]
        if name in verdict.other_matches:
            sentences.append("That rival is only shown, and cannot block a promotion.")
        return sentences

    def _is_in_chart(self, match: Match) -> bool:
        """Return whether the match compared two of the bars. The chart has the model alone."""
        is_of_bars = match.metric == self.metric and not (self.is_pairwise or match.is_of_pair)
        return is_of_bars and match.interval is not None

    def _its_score(self) -> str:
        return f"Its {self.metric} is {self._score_of(CANDIDATE.name)}"

    def _score_of(self, name: str) -> str:
        score = next(bar.score for bar in self.bars if bar.name == name)
        assert score
        return self.format_score(score.value)

    def _comparison(self, name: str, match: Match, has_failed: bool) -> str:
        """Return a phrase such as "significantly better than the base model (61.0%)"."""
        assert match.interval
        sign = -1 if self.lower_is_better else 1
        least_gain, most_gain = sorted(sign * end for end in match.interval)
        if least_gain > 0:
            relation = "not far enough ahead of" if has_failed else "significantly better than"
        elif most_gain < 0:
            relation = "within the allowed margin of" if match.won else "significantly worse than"
        elif not has_failed:
            relation = "not significantly different from"
        elif sign * (match.difference or 0) > 0:
            relation = "not significantly better than"
        else:
            relation = "no better than"
        return f"{relation} {self.name_in_sentence(name)} ({self._score_of(name)})"

    def name_in_sentence(self, name: str) -> str:
        if name not in _BUILT_IN_ROLES:
            return f"the rival {name}"
        label = self.label(name).lower()
        return label if _BUILT_IN_ROLES[name] is Role.DEPLOYED else f"the {label}"
