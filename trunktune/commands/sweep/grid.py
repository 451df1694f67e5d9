"""Parse `--try` into a grid of settings, and check that its trials can be compared."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import yaml

from trunktune.config import Config, TrainingConfig
from trunktune.errors import UserError
from trunktune.flow.derived import main_metric, table_columns
from trunktune.metrics.metric import Metric
from trunktune.training.hyperparameters import DEFAULT_EPOCHS

MAX_TRIALS = 200
SAMPLE_RATE_KEY = "data.sample_rate"
Changes = dict[str, Any]
"""One trial's values, by their dotted config keys."""


def parse_grid(tries: Sequence[str]) -> list[Changes]:
    """Return every combination of the values in arguments of the form `KEY=V1,V2`."""
    choices: dict[str, list[Any]] = {}
    for argument in tries:
        key, _, text = argument.partition("=")
        key = key.strip().removeprefix("parameters.")
        try:
            values = [_parse_float(value) for value in yaml.safe_load(f"[{text}]")]
        except yaml.YAMLError:
            raise UserError(
                f"--try {argument}: put each value that has a comma, a colon or a brace in quotes."
            ) from None
        if not key or not values:
            raise UserError(f"--try {argument}: write KEY=V1,V2, as in training.epochs=1,3.")
        if key in choices or any(values.count(value) > 1 for value in values):
            raise UserError(f"--try {argument}: name each key and each of its values only once.")
        choices[key] = values
    count = math.prod(map(len, choices.values()))
    if not 2 <= count <= MAX_TRIALS:
        raise UserError(f"A sweep takes 2 to {MAX_TRIALS} combinations, but --try gives {count:,}.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def as_set_arguments(changes: Changes) -> list[str]:
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in changes.items()
    ]


def shorter_training(training: TrainingConfig, share: float) -> str:
    """Return the `--set` change that shortens the training to this share."""
    if training.max_steps:
        return f"training.max_steps={math.ceil(share * training.max_steps)}"
    return f"training.epochs={share * (training.epochs or DEFAULT_EPOCHS)}"


def check_comparable(configs: Sequence[Config], metric: Metric) -> None:
    if metric.is_pairwise:
        raise UserError(f"A sweep cannot rank by {metric.name}. Choose another promotion.metric.")
    first, *others = map(_evaluation_setup, configs)
    for key, value in first.items():
        if any(other[key] != value for other in others):
            raise UserError(
                f"--try: the trials differ in {key}, so they would not be evaluated on the same "
                "validation items in the same way. Compare those values in separate runs."
            )
    if metric.counts_tokens and not _have_same_tokens(configs):
        raise UserError(
            f"--try: {metric.name} does not compare models, templates or lengths, because their "
            "tokens differ. Set promotion.metric to a metric that reads the answers."
        )


def have_comparable_losses(configs: Sequence[Config]) -> bool:
    """Return whether the validation losses of their trainings measure the same thing."""
    losses = [
        (config.prompt.train_on, config.training.objective, config.training.dpo)
        for config in configs
    ]
    return _have_same_tokens(configs) and all(loss == losses[0] for loss in losses)


def _have_same_tokens(configs: Sequence[Config]) -> bool:
    def tokenization(config: Config) -> tuple[object, ...]:
        keys = ("template", "template_kwargs", "max_length", "add_eos")
        return config.base_model.id, *(getattr(config.prompt, key) for key in keys)

    return all(tokenization(config) == tokenization(configs[0]) for config in configs)


def _evaluation_setup(config: Config) -> dict[str, Any]:
    """Return the settings that decide the items and their scoring, by their names in an error."""
    data = config.data.model_dump(exclude={"sample_rate"})
    return {f"data.{key}": value for key, value in data.items()} | {
        "the columns of prompt.input": table_columns(config).input,
        "prompt.output": config.prompt.output,
        "answers": config.answers,
        "rewards": config.rewards,
        "evaluation": config.evaluation,
        "promotion": config.promotion,
        "the metric": main_metric(config),
    }


def _parse_float(value: Any) -> Any:
    """Convert a value such as 1e-3, which YAML reads as a string. Leave any other as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            number = json.loads(value)
            if isinstance(number, float):
                return number
    return value
