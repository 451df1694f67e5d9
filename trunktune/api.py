"""Prepare, train and evaluate from Python, without ZenML.

Each function imports its code when it is called, so that reading a config does not load torch.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trunktune.answers.decoding import limit_to_store
from trunktune.config import Config
from trunktune.contenders.contender import BASE, CANDIDATE, CONSTANT
from trunktune.errors import UserError
from trunktune.flow.config_checks import check_config
from trunktune.flow.config_file import parse_parameters, read_config
from trunktune.flow.derived import training_rewards
from trunktune.flow.preflight import check_against_models, check_training_settings
from trunktune.flow.resolving import inherit_from_start, pin_revisions
from trunktune.models.start_from import open_starting_model

if TYPE_CHECKING:
    from trunktune.contenders.model import Model
    from trunktune.flow.prepare import Prepared

_NO_SOURCE = "(none)"
"""This is the `data.source` of a config that leaves it to `prepare` to bring the data."""


@dataclass(frozen=True)
class Evaluation:
    """`scores` and `base_scores` map a metric to its value. `report` is a whole HTML page.

    Each of `checks` has a `name`, whether it `passed`, and the `reason`. With a fallback,
    `cascade` has the `threshold`, the model's `share`, the pair's `score` and the `fallback_score`.
    """

    scores: dict[str, float]
    base_scores: dict[str, float]
    better: bool
    reason: str
    predictions: list[dict[str, Any]]
    report: str
    checks: list[dict[str, Any]] = field(default_factory=list)
    constant_scores: dict[str, float] = field(default_factory=dict)
    rival_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    cascade: dict[str, Any] | None = None


def load_config(source: str | Path | Mapping[str, Any], changes: Sequence[str] = ()) -> Config:
    """Read a YAML file, or a mapping of its `parameters`. Each of `changes` is like a `--set`.

    A mapping may have DataFrames as a `source`. Without a `data.source`, `prepare` needs `data`.
    """
    if isinstance(source, Mapping):
        given = _with_frames_saved(source)
        return parse_parameters(given, Path.cwd(), changes, "the config", default_source=_NO_SOURCE)
    return read_config(Path(source), changes, default_source=_NO_SOURCE).parameters


def prepare(config: Config, data: Any = None) -> Prepared:
    """Read, split and tokenize the config's data. The result lasts as long as the process.

    `data` replaces `data.source`. It is a pandas DataFrame, or a dict that has one for each split.
    """
    from trunktune.data.io.frames import save_as_source
    from trunktune.flow.prepare import prepare as prepare_data

    if data is not None:
        section = config.data.model_copy(update=save_as_source(data))
        config = config.model_copy(update={"data": section})
    if config.data.source == _NO_SOURCE:
        raise UserError("data.source: is required, unless `prepare` is given a DataFrame as data.")
    check_config(config)
    check_training_settings(config)
    start = None
    if config.training.start_from:
        folder = Path(config.training.start_from)
        if not folder.is_dir():
            raise UserError(f"training.start_from: without ZenML, {folder} must be a folder.")
        start = open_starting_model(folder)
        config = inherit_from_start(config, start, folder.name)
    config = pin_revisions(config)
    check_against_models(config, start)
    return prepare_data(config, start=start)


def train(data: Prepared, output: str | Path) -> Model:
    """Train as the config says, and store the model in a new folder."""
    from trunktune.contenders.model import Model
    from trunktune.flow.cascade import check_validation_records
    from trunktune.flow.train import finetune

    config = data.config
    folder = Path(output)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Name a new folder.")
    if config.serving.fallback:
        check_validation_records(data.tokens, config.base_model, data.start)
    folder.mkdir(parents=True, exist_ok=True)
    model = finetune(
        data.tokens,
        data.tokenizer,
        config.base_model,
        config.training,
        config.seed,
        training_rewards(config),
        data.start,
        max_new_tokens=limit_to_store(config.evaluation.max_new_tokens),
    )
    shutil.copytree(model.path, folder, dirs_exist_ok=True)
    return Model(folder, precision=config.base_model.precision, device=config.base_model.device)


def evaluate(model: Model, data: Prepared) -> Evaluation:
    """Evaluate the model on the test split, against every baseline but the deployed versions."""
    from trunktune.flow.evaluate import evaluate_model

    if location := model.stored.manifest.export_location:
        raise UserError(
            f"{location} is an export, which lacks the record of its training that a verdict "
            "needs. Evaluate the stored model, or that version with `trunktune evaluate`."
        )
    report = evaluate_model(model.stored, data)
    verdict = report.manifest.verdict
    scores = report.manifest.metrics
    return Evaluation(
        scores=scores.get(CANDIDATE.name, {}),
        base_scores=scores.get(BASE.name, {}),
        better=verdict.better,
        reason=verdict.reason,
        predictions=list(report.lines("predictions")),
        report=report.page,
        checks=[check.model_dump() for check in verdict.checks],
        constant_scores=scores.get(CONSTANT.name, {}),
        rival_scores={name: scores.get(name, {}) for name in data.config.evaluation.rivals},
        cascade=report.manifest.cascade.summary() if report.manifest.cascade else None,
    )


def _with_frames_saved(section: Any) -> Any:
    """Return a part of a config, with files in the place of the DataFrames that are a `source`."""
    if isinstance(section, list):
        return [_with_frames_saved(item) for item in section]
    if not isinstance(section, Mapping):
        return section
    if not isinstance(section.get("source", ""), str | Path):
        from trunktune.data.io.frames import holds_frames, save_as_source

        if holds_frames(section["source"]):
            section = {**section, **save_as_source(section["source"])}
    return {key: _with_frames_saved(value) for key, value in section.items()}
