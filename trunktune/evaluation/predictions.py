"""One contender's answers to the test items, with what each item adds to every metric."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from trunktune.answers.decoding import Ending
from trunktune.artifacts import Artifact, Stored
from trunktune.config import Split, SuiteRule
from trunktune.contenders.contender import Contender
from trunktune.data.io.writers import write_csv
from trunktune.evaluation.label_drift import LabelDrift
from trunktune.evaluation.logged_answers import LoggedAnswers
from trunktune.models.calibration import Calibration
from trunktune.models.stored import History
from trunktune.runtime.local_files import scratch_folder, write_json_lines

STARTING_MODEL_TITLE = "the starting model"
"""The base contender has this title when a run continues a stored model."""


@dataclass(frozen=True)
class Prediction:
    """A contender's answer to one item. It is a line of `predictions.jsonl`."""

    origin: str
    prompt: str
    prediction: str
    references: Sequence[str]
    ending: Ending
    scores: dict[str, float | None]
    group: str
    """The conversation that the item is from. Items of one group are not independent."""
    prompt_hash: str
    seen_in_training: bool = False
    left_out: Sequence[str] = ()
    """The metrics that apply to the item, but for which the contender could not be asked."""
    cramped: bool = False
    """Whether the token limit was too low for a right answer."""
    target: str = ""
    """A hash of the text that the loss is measured on."""
    confidence: float | None = None
    prompt_tokens: int = 0
    field_confidence: Mapping[str, float] = field(default_factory=dict)
    call_outcome: str = ""
    """A `CallOutcome`, if the test data has tools and the contender answered."""
    is_call_due: bool = False
    answer_tokens: int = 0
    week: str = ""
    """With `data.time_column`, the Monday of the week in which the question was last asked."""
    predictions_by_metric: Mapping[str, str] = field(default_factory=dict)
    """The constant baseline's answers for the metrics that scored others than `prediction`."""


class Tally(Stored):
    """How the candidate fared against one contender before the judge. Lengths are in words.

    `ties` include `contradictions`. `judged` leaves out identical answers, which tie unasked.
    """

    wins: int
    ties: int
    losses: int
    judged: int
    contradictions: int
    unreadable: int
    candidate_length: float
    contender_length: float


class Cost(Stored):
    """The mean cost of one answer, as far as it is known."""

    seconds: float | None = None
    prompt_tokens: float | None = None
    answer_tokens: float | None = None


class TrainingSummary(Stored):
    """How the candidate was trained, for the report's first screen."""

    base_model: str
    start: str | None
    objective: str
    purpose: str = ""
    is_lora: bool
    records: int | None
    example: tuple[str, str] | None = None
    """A short training record, as its prompt and its answer."""


class PredictionsManifest(Stored):
    items: int
    metrics: list[str]
    scores: dict[str, float]
    endings: dict[str, int]
    contender: Contender | None = None
    """A sweep's trial has none, and neither has the placeholder for an empty stage."""
    title: str = ""
    description: str = ""
    name: str | None = None
    """The config's name for the suite, or else for the rival."""
    suite: SuiteRule | None = None
    split: Split = "test"
    vocabulary: str | None = None
    obstacle: str | None = None
    """Why the contender could not be asked some or all of the items."""
    mismatch: str | None = None
    """Says that most of its answers are outside the labels, if they are."""
    spells_labels_otherwise: bool = False
    """Whether most of its answers are labels in another spelling, which a loss would punish."""
    note: str | None = None
    """What could not be checked about a stored version."""
    cost: Cost = Cost()
    tally: Tally | None = None
    unit: str = "conversations"
    all_items: int | None = None
    """The size of the test split before it was sampled."""
    is_held_out: bool = False
    """Whether the test records were split off from the training file."""
    conflicts: int = 0
    """How many items have records with different labels."""
    logged: LoggedAnswers | None = None

    # For the candidate
    history: History | None = None
    training: TrainingSummary | None = None
    answer_type: str = "text"
    calibration: Calibration | None = None
    data_notes: list[str] = []
    near_duplicates: list[int] = []
    """The indexes of the items whose prompts its training data nearly has."""
    label_drift: LabelDrift | None = None
    # For a deployed version
    version: str | None = None
    # For the constant baseline: a description of what it answers, for each metric
    choices: dict[str, str] = {}
    # For a rival
    may_be_teacher: bool = False
    invalid_answers: list[int] = []
    """If it can be a fallback, the indexes of the items on which its answer breaks the schema."""
    is_export: bool = False
    """Whether it is any version's export, behind a server."""
    is_served: bool = False
    """Whether it is the candidate's own export, behind a server."""


@dataclass(frozen=True)
class Results:
    """`Predictions` in memory. `statistics` has an array for each metric, with a row per item."""

    manifest: PredictionsManifest
    rows: Sequence[Prediction]
    statistics: Mapping[str, np.ndarray]

    @property
    def contender(self) -> Contender:
        assert self.manifest.contender
        return self.manifest.contender


class Predictions(Artifact[PredictionsManifest]):
    """`predictions.jsonl` and `.csv` hold the items, and `statistics.npz` an array per metric.

    A step that evaluates several contenders stores a bundle: the first contender's files, and
    among them a folder for each further contender.
    """

    MANIFEST_TYPE = PredictionsManifest

    @classmethod
    def write(
        cls,
        rows: Sequence[Prediction],
        statistics: Mapping[str, np.ndarray],
        manifest: PredictionsManifest,
    ) -> Self:
        folder = scratch_folder()
        write_json_lines(folder / "predictions.jsonl", map(asdict, rows))
        write_csv(folder / "predictions.csv", map(_sheet_row, rows))
        np.savez_compressed(folder / "statistics.npz", *statistics.values())
        return cls.seal(folder, manifest)

    @classmethod
    def empty(cls, **fields: Any) -> Self:
        """Return predictions without any items, such as those of a model that cannot be asked."""
        manifest = PredictionsManifest(items=0, metrics=[], scores={}, endings={}, **fields)
        return cls.write([], {}, manifest)

    @classmethod
    def bundle(cls, parts: Sequence[Self]) -> Self:
        first, *others = parts
        bundle = first.with_fields()
        for other in others:
            assert other.manifest.contender
            shutil.copytree(other.path, bundle.path / other.manifest.contender.name)
        return bundle

    def with_fields(self, **fields: Any) -> Self:
        """Return a copy with these fields in its manifest, and without any bundled contenders."""
        folder = scratch_folder()
        for file in filter(Path.is_file, self.path.iterdir()):
            shutil.copyfile(file, folder / file.name)
        return self.seal(folder, self.manifest.model_copy(update=fields))

    def as_deployed(self, contender: Contender, version: str) -> Self:
        """Return the same answers as those of a deployed version."""
        return self.with_fields(
            contender=contender,
            title=f"version {version}",
            version=version,
            history=None,
            training=None,
        )

    def rows(self) -> list[Prediction]:
        return [Prediction(**row) for row in self.lines("predictions")]

    def results(self) -> Results:
        with np.load(self.path / "statistics.npz") as arrays:
            statistics = {
                name: arrays[f"arr_{index}"] for index, name in enumerate(self.manifest.metrics)
            }
        return Results(self.manifest, self.rows(), statistics)


def unbundle(bundles: Iterable[Predictions]) -> list[Predictions]:
    """Return the predictions of each contender in these steps' artifacts."""
    parts = []
    for bundle in bundles:
        inner = [Predictions(folder) for folder in sorted(bundle.path.iterdir()) if folder.is_dir()]
        parts += [part for part in (bundle, *inner) if part.manifest.contender]
    return parts


def on_split(predictions: Iterable[Predictions], split: Split) -> dict[Contender, Predictions]:
    """Return a split's predictions, by contender and in the report's order. A suite is no split."""
    found = {
        manifest.contender: answers
        for answers in predictions
        if (manifest := answers.manifest).contender
        and manifest.split == split
        and not manifest.suite
    }
    return dict(sorted(found.items(), key=lambda entry: entry[0].report_position))


def _sheet_row(row: Prediction) -> dict[str, Any]:
    return {
        "origin": row.origin,
        "prompt": row.prompt,
        "prediction": row.prediction,
        **{f"prediction for {name}": text for name, text in row.predictions_by_metric.items()},
        "references": "\n".join(row.references),
        "ending": row.ending,
        **row.scores,
    }
