"""Check, configure and finish a pipeline run, for the commands that start one."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import yaml

from cli.run_results import FinishedRun, show_results
from cli.starting_model import resolve_config
from cli.store import open_store
from cli.terminal import warn
from trunktune.data.splits import MIN_TEST_CONVERSATIONS
from trunktune.flow.config_file import ConfigFile
from trunktune.flow.derived import user_functions
from trunktune.flow.input_files import input_files
from trunktune.flow.preflight import check_against_models, check_training_settings
from trunktune.metrics.user_functions import load_function
from trunktune.reports.overview import Outcome
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.outputs import write_text_output


def prepare_training(
    file: ConfigFile, no_cache: bool, trial: dict[str, Any] | None = None, **overrides: Any
) -> Callable[[], Any]:
    """Make all checks that need no recorded run, and return a function that submits the run.

    `trial` has the settings that a sweep tries. `overrides` replace ZenML's run options.
    """
    check_training_settings(file.parameters)
    check_run(file)
    from pipelines.training import training_pipeline
    from pipelines.trial import trial_pipeline
    from zenml_glue.export_safety import check_export_to
    from zenml_glue.run_options import trial_options
    from zenml_glue.stack import check_export_is_reachable, is_remote, upload_if_remote

    config, start = resolve_config(file)
    max_examples = config.evaluation.max_examples
    if max_examples and max_examples < MIN_TEST_CONVERSATIONS:
        warn(f"A verdict needs evaluation.max_examples of {MIN_TEST_CONVERSATIONS} or more.")
    if config.promotion and config.promotion.export_to:
        check_export_is_reachable(config.promotion.export_to, file)
        check_export_to(config.promotion.export_to, file.parameters)
    check_against_models(config, start.model if start else None, is_remote(file))
    if config.training.processes != 1 and not is_remote(file):
        from trunktune.training.sharding import check_machine

        check_machine(config.base_model, config.training)
    config = upload_if_remote(file, config)
    start_id = start.as_artifact().id if start else None
    if trial:
        overrides |= trial_options(file, trial)
    pipeline = configure_pipeline(
        trial_pipeline if trial else training_pipeline, file, no_cache, **overrides
    )
    return lambda: pipeline(config.model_dump(), start_id)


def check_run(file: ConfigFile) -> None:
    """Check the user's functions, ZenML's run options and the active stack."""
    open_store()
    for name in user_functions(file.parameters):
        load_function(name)
    from zenml_glue.run_options import check_run_options
    from zenml_glue.stack import check_stack

    check_run_options(file)
    check_stack(file)


def configure_pipeline(
    pipeline: Any, file: ConfigFile, no_cache: bool, evaluated: Any = None, **overrides: Any
) -> Any:
    """`evaluated` is the stored version that an evaluation pipeline tests."""
    from zenml_glue.run_options import default_run_name, pipeline_options
    from zenml_glue.stack import failure_options

    trains = evaluated is None
    options = failure_options() | pipeline_options(file, trains, no_cache) | overrides
    if not options.get("run_name"):
        kind = "training" if trains else f"v{evaluated.number}-evaluation"
        options["run_name"] = default_run_name(file, kind)
    # ZenML accepts some keys of a run configuration only from a file.
    path = scratch_folder() / "run.yaml"
    path.write_text(yaml.safe_dump(options), encoding="utf-8")
    return pipeline.with_options(config_path=str(path))


def finish_run(
    run: Any,
    file: ConfigFile,
    summary: Path | None,
    version: Any = None,
    outcome: Outcome | None = None,
    **summary_extras: Any,
) -> FinishedRun:
    """Write the summary and print the results, and then raise an error if the run failed."""
    from zenml_glue.dashboard import show_outcome_as_status

    finished = FinishedRun(run, version or run.model_version, outcome)
    if summary:
        text = json.dumps(finished.summary() | summary_extras, indent=1)
        write_text_output(summary, text, input_files(file))
    show_results(finished)
    if (results := finished.results) and (outcome := outcome or results.outcome):
        show_outcome_as_status(run, outcome.headline(results.verdict.passed))
    if run.status.is_failed:
        raise click.ClickException("The run failed. The logs of its steps are in the dashboard.")
    return finished
