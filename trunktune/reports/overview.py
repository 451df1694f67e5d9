"""The report's first screen says what was trained, how it compared, and what came of it."""

from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from trunktune.artifacts import Stored
from trunktune.contenders.contender import BASE, BUILT_IN_CONTENDERS, CANDIDATE, INCUMBENT, Role
from trunktune.data.addresses import is_hub_id, without_query
from trunktune.data.splits import MIN_TEST_CONVERSATIONS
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
    """`bars` show `metric` on the items that no contender was trained on."""

    training: TrainingSummary | None
    steps: int
    records_met: int
    example: tuple[str, str] | None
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

    def summarize_failures(self, verdict: Verdict) -> list[str]:
        """Return a few sentences on the failed checks, with the clearest defeat first."""
        scores = {bar.name: self.format_score(bar.score.value) for bar in self.bars if bar.score}
        sign = -1 if self.lower_is_better else 1
        defeats = []
        sentences = []
        for check in verdict.checks:
            if check.passed:
                continue
            match = verdict.matches.get(check.name)
            # A check may fail for more than its match, and a rival may lack the chart's metric.
            is_in_chart = match and match.reason == check.reason and match.metric == self.metric
            if match and match.is_of_pair:  # The chart has the model alone.
                is_in_chart = False
            if match is None or match.interval is None or self.is_pairwise or not is_in_chart:
                sentences.append(check.reason)
            elif match.conversations < MIN_TEST_CONVERSATIONS:
                sentences.append("There are too few test items for a verdict.")
            else:
                best_gain = -match.interval[0] if self.lower_is_better else match.interval[1]
                if best_gain < 0:
                    relation = "worse than"
                elif sign * (match.difference or 0) <= 0:
                    relation = "no better than"
                else:
                    relation = "not clearly enough ahead of"
                opponent = self._name_in_sentence(check.name)
                defeats.append((best_gain, f"{relation} {opponent} ({scores[check.name]})"))
        if defeats:
            listing = ", and ".join(text for _, text in sorted(defeats))
            sentences.insert(0, f"It scores {scores[CANDIDATE.name]}, which is {listing}.")
        return list(dict.fromkeys(sentences))

    def _name_in_sentence(self, name: str) -> str:
        if name not in _BUILT_IN_ROLES:
            return f"the rival {name}"
        label = self.label(name).lower()
        return label if _BUILT_IN_ROLES[name] is Role.DEPLOYED else f"the {label}"
