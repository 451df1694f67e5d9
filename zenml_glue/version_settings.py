"""Read and compare the settings that stored versions were trained with."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zenml.client import Client
from zenml.models import ModelVersionResponse

from trunktune.config import (
    AnswersConfig,
    BaseModelConfig,
    DataConfig,
    PromptConfig,
    TrainingConfig,
)
from trunktune.data.provenance import without_secrets

_SECTIONS: dict[str, Any] = {
    "base_model": BaseModelConfig,
    "data": DataConfig,
    "prompt": PromptConfig,
    "answers": AnswersConfig,
    "training": TrainingConfig,
}


def differing_settings(versions: Sequence[ModelVersionResponse]) -> dict[str, list[str]]:
    """Map each config key in which the versions differ to their values, as JSON."""
    all_settings = [_settings_of(version) for version in versions]
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    differences = {}
    for key in keys:
        values = [settings.get(key, "null") for settings in all_settings]
        if len(set(values)) > 1:
            differences[key] = _shorten_paths(values)
    return differences


def training_records(version: ModelVersionResponse) -> int | None:
    """Return how many records a version was trained on, if its run got far enough to know."""
    tokens = version.get_artifact("tokens")
    counts: Any = tokens.run_metadata.get("train", {}) if tokens else {}
    return counts.get("records")


def config_of(version: ModelVersionResponse) -> dict[str, Any]:
    """Return the config of a trained version's own run.

    Weights from the cache were made by an earlier run, whose files may have had other names.
    """
    runs = Client().list_pipeline_runs(model_version_id=version.id, sort_by="created", size=1).items
    if not runs:  # The run was deleted, or the weights were linked to the version by hand.
        adapter = version.get_artifact("adapter")
        assert adapter
        runs = [adapter.run]
    return (runs[0].config.parameters or {})["config"]


def _settings_of(version: ModelVersionResponse) -> dict[str, str]:
    config = config_of(version)
    settings: dict[str, str] = {}
    for name, section_class in _SECTIONS.items():
        # This gives its default to any key that is newer than the version.
        section = section_class.model_construct(**config.get(name, {}))
        settings |= _flatten(name, section.model_dump(warnings=False))
    settings |= _flatten("rewards", config.get("rewards"))
    settings |= _flatten("seed", config["seed"])
    return settings


def _flatten(key: str, value: Any) -> dict[str, str]:
    """Turn nested settings into dotted keys, with their values as JSON."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # A default of 32 and an inherited 32.0 are the same setting.
    if not isinstance(value, dict):
        return {key: without_secrets(json.dumps(value, ensure_ascii=False, default=str))}
    flat: dict[str, str] = {}
    for name, inner_value in value.items():
        flat |= _flatten(f"{key}.{name}", inner_value)
    return flat


def _shorten_paths(values: list[str]) -> list[str]:
    """Drop the folders from absolute paths, unless different values would then look the same."""
    shortened = [f'"{Path(text[1:]).name}' if text.startswith('"/') else text for text in values]
    return shortened if len(set(shortened)) == len(set(values)) else values
