"""Run the training and evaluation pipelines."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click
import yaml

from cli import results
from cli.store import open_store, stored_version
from cli.terminal import check_writable, say
from trunktune.config import Config
from trunktune.config_file import ConfigFile
from trunktune.evaluation.names import is_function
from trunktune.folders import scratch_folder
from trunktune.models.identity import pin_revision
from trunktune.training.settings import check_settings


def train(file: ConfigFile, no_cache: bool, summary: Path | None) -> None:
    check_writable(summary)
    config = checked_for_training(file)
    from cli.run_options import STEPS
    from pipelines.training import training_pipeline

    say(f"Fine-tuning {config.base_model.id} as {file.model_name}.", "bold")
    run = configured(training_pipeline, file, STEPS, no_cache)(config)
    _finish(run, summary)


def evaluate(file: ConfigFile, wanted: str | None, no_cache: bool, summary: Path | None) -> None:
    check_writable(summary)
    _check_metrics(file.parameters)
    version = stored_version(file, wanted)
    from cli.run_options import check_run_options
    from pipelines.evaluation import evaluation_pipeline
    from steps.registry import adapter_of

    check_run_options(file)
    adapter = adapter_of(version)
    # Data that was named for the occasion is all test data, unless it is what the run was cut from.
    trained_on = adapter.run.config.parameters["config"]["data"]["source"]
    is_new = file.data_is_replaced and file.parameters.data.source != trained_on
    steps = ("load_data", "generate_prompts", "evaluate_tuned")
    say(f"Evaluating version {version.name} of {file.model_name}.", "bold")
    pipeline = configured(evaluation_pipeline, file, steps, no_cache, model=None)
    _finish(pipeline(file.parameters, adapter.id, is_new), summary, version)


def checked_for_training(file: ConfigFile) -> Config:
    """Whatever can be found wrong before a run is recorded."""
    config = file.parameters
    check_settings(config)
    _check_metrics(config)
    config = config.model_copy(update={"base_model": pin_revision(config.base_model)})
    open_store()
    from cli.run_options import check_run_options

    check_run_options(file)
    return config


def configured(
    pipeline: Any, file: ConfigFile, steps: Collection[str], no_cache: bool, **changes: Any
) -> Any:
    from cli.run_options import options_for

    # Through a file, as some of a run configuration's keys have no other way in.
    path = scratch_folder() / "run.yaml"
    path.write_text(yaml.safe_dump(options_for(file, steps, no_cache) | changes), encoding="utf-8")
    return pipeline.with_options(config_path=str(path))


def _check_metrics(config: Config) -> None:
    for name in filter(is_function, config.scoring.metrics):
        from trunktune.evaluation.metrics import load_function

        load_function(name)


def _finish(run: Any, summary: Path | None, version: Any = None) -> None:
    outcome = results.Outcome(run, version or run.model_version)
    if summary:
        summary.write_text(json.dumps(outcome.summary(), indent=1), encoding="utf-8")
    results.show(outcome)
    if run.status.is_failed:
        raise click.ClickException("The run failed. Its steps' logs are in the dashboard.")
