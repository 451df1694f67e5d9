"""Prepare, train and evaluate from Python, without ZenML."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunktune import preparation
from trunktune.config import Config, PromotionConfig
from trunktune.config_file import parse_parameters, read_config
from trunktune.errors import UserError
from trunktune.models.identity import pin_revisions
from trunktune.models.starting import inherit, open_start
from trunktune.models.stored import TunedModel, base_contender
from trunktune.preparation import Prepared
from trunktune.serving import Model
from trunktune.training.job import finetune
from trunktune.training.settings import check_settings


@dataclass(frozen=True)
class Evaluation:
    """`scores` and `base_scores` map a metric to its value. `report` is a whole HTML page."""

    scores: dict[str, float]
    base_scores: dict[str, float]
    better: bool
    reason: str
    predictions: list[dict[str, Any]]
    report: str


def load_config(source: str | Path | Mapping[str, Any], changes: Sequence[str] = ()) -> Config:
    """From a YAML file, or from what stands under its `parameters`. `changes` are as `--set`'s."""
    if isinstance(source, Mapping):
        return parse_parameters(dict(source), Path.cwd(), changes, "the config")
    return read_config(Path(source), changes).parameters


def prepare(config: Config) -> Prepared:
    """Read, split and tokenize the config's data. The result lasts as long as the process."""
    check_settings(config)
    start = None
    if wanted := config.training.start_from:
        if not Path(wanted).is_dir():
            raise UserError(f"training.start_from: without ZenML, {wanted} must be a folder.")
        start = open_start(Path(wanted))
        config = inherit(config, start, Path(wanted).name)
    return preparation.prepare(pin_revisions(config), start=start)


def train(data: Prepared, output: str | Path) -> Model:
    """Train as the config says, and store the model in a new folder."""
    config, folder = data.config, Path(output)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    model = finetune(
        data.tokens,
        data.tokenizer,
        config.base_model,
        config.training,
        config.seed,
        config.training_rewards,
        data.start,
    )
    shutil.copytree(model.path, folder, dirs_exist_ok=True)
    return Model(folder, **config.base_model.model_dump(include={"precision", "device"}))


def evaluate(model: Model, data: Prepared) -> Evaluation:
    """Judge the model against the config's base model, on the data's test split."""
    from trunktune.evaluation import scoring
    from trunktune.evaluation.report import write_report

    config, tuned, encoder = data.config, TunedModel(model.path), data.encoder
    base = config.base_model
    contenders = {
        "base": base_contender(base, data.start, data.tokenizer, encoder.config, encoder.escapes),
        "tuned": tuned.contender(base.precision, base.device),
    }
    answers = {
        name: scoring.evaluate(own, data.prompts, config.scoring, config.seed, f"the {name} model")
        for name, own in contenders.items()
    }
    report = write_report(tuned, answers, None, config.promotion or PromotionConfig(), config.seed)
    return Evaluation(
        scores=answers["tuned"].facts["scores"],
        base_scores=answers["base"].facts["scores"],
        better=report.facts["verdict"]["better"],
        reason=report.facts["verdict"]["reason"],
        predictions=list(report.lines("predictions")),
        report=(report.path / "report.html").read_text(encoding="utf-8"),
    )
