"""`evaluate`: run the evaluation pipeline on a stored version."""

import json
import sys
from pathlib import Path

import click

from cli.options import (
    CHECK_FAILED_STATUS,
    ConfigOptions,
    check_summary,
    model_version_option,
    no_cache_option,
    summary_option,
    with_config,
)
from cli.store import stored_version
from cli.terminal import print_table, say, warn
from trunktune.errors import UserError
from trunktune.export.gguf.names import served_name


@click.command()
@with_config
@model_version_option
@no_cache_option
@click.option("--against", metavar="V", help="Compare with this version, not the deployed ones.")
@click.option("--gate", is_flag=True, help="Exit with status 3 if a check fails.")
@click.option("--served", metavar="URL", help="Compare with its GGUF export, served at this URL.")
@summary_option
def evaluate(
    options: ConfigOptions,
    version_name: str | None,
    no_cache: bool,
    against: str | None,
    gate: bool,
    served: str | None,
    summary: Path | None,
) -> None:
    """Evaluate a stored model on the config's data, or on --data."""
    file = options.read()
    if served:
        endpoint = {"url": served, "model": served_name(file.model_name), "served": True}
        file = options.read(f"evaluation.rivals.served={json.dumps({'endpoint': endpoint})}")
    check_summary(summary, file)
    from cli.runs import check_run, configure_pipeline, finish_run

    check_run(file)
    version = stored_version(file, version_name)
    from cli.starting_model import resolve_config
    from pipelines.evaluation import evaluation_pipeline
    from trunktune.flow.jobs import list_jobs
    from trunktune.reports.overview import Outcome
    from zenml_glue.redacted_uploads import is_upload_of
    from zenml_glue.registry import adapter_of, cascade_of
    from zenml_glue.stack import upload_if_remote
    from zenml_glue.stored_candidate import StoredCandidate
    from zenml_glue.version_settings import config_of, differing_settings

    candidate = StoredCandidate.of(version).model_dump(mode="json")
    opponent = stored_version(file, against) if against else None
    if opponent and opponent.id == version.id:
        raise UserError(f"--against: {against} is version {version.name} itself. Name another.")
    if opponent:
        adapter_of(opponent)  # This refuses a version that has no weights.
    differences = differing_settings([version, opponent]) if opponent else {}
    config = file.parameters
    if config.rewards or any(job.rival and job.rival.loads_base_model for job in list_jobs(config)):
        config, _ = resolve_config(file)
    # All of `--data` is test data, unless the version's own splits were made from that source.
    trained_on = config_of(version)["data"]["source"]
    may_be_new = file.data_is_replaced and not is_upload_of(trained_on, config.data)
    config = upload_if_remote(file, config, test_only=may_be_new)
    is_all_test_data = may_be_new and config.data.source != trained_on

    say(f"Evaluating version {version.name} of {file.model_name}.", "bold")
    pipeline = configure_pipeline(evaluation_pipeline, file, no_cache, version, model=None)
    outcome = Outcome(
        model=file.model_name,
        version=str(version.name),
        trained_on=trained_on,
        tested_on=config.data.source,
        is_evaluation=True,
        against=str(opponent.name) if opponent else None,
        differences=differences,
    )
    if opponent and differences:
        rows = [(key, *values) for key, values in differences.items()]
        print_table(["setting", f"version {version.name}", f"version {opponent.name}"], rows)
    elif opponent:
        say("The two versions have the same settings.")
    run = pipeline(config.model_dump(), candidate, is_all_test_data, outcome.against)
    finished = finish_run(run, file, summary, version, outcome)
    if finished.results and (tested := finished.results.cascade):
        stored = cascade_of(version)
        if stored is None or stored.threshold != tested.threshold:
            how = f"with a threshold of {stored.threshold:g}" if stored else "without a fallback"
            warn(
                f"This tested a threshold of {tested.threshold:g}, but version {version.name} is "
                f"served {how}. Only a training run stores a threshold."
            )
    if gate:
        verdict = finished.verdict()
        if verdict is None:
            raise UserError(f"--gate needs a finished run, but {run.name} is {run.status}.")
        if not all(check["passed"] for check in verdict["checks"]):
            sys.exit(CHECK_FAILED_STATUS)
