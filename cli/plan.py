"""`plan`: estimate what a run would cost."""

import json
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from cli.options import ConfigOptions, with_config
from cli.store import open_store
from cli.terminal import print_table, reserved_stdout, say, warn
from trunktune.runtime.process import claim_process

if TYPE_CHECKING:
    from trunktune.commands.plan.estimate import Plan
    from trunktune.flow.config_file import ConfigFile


@click.command()
@with_config
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def plan(options: ConfigOptions, as_json: bool) -> None:
    """Estimate a run's time, memory and requests, without starting it."""
    file = options.read()
    if as_json:
        with reserved_stdout() as stdout:
            estimate = _estimate(file)
            fields = {"seconds": estimate.seconds} | asdict(estimate)
            stdout.write(json.dumps(fields).encode() + b"\n")
        return
    estimate = _estimate(file)
    stages = estimate.stages | {"Total": estimate.seconds}
    rows = [(name, str(timedelta(seconds=round(seconds)))) for name, seconds in stages.items()]
    print_table(["stage", "time"], rows)
    memory = f"about {estimate.peak_gb:.1f} GB on the {estimate.device}"
    say(f"\n{estimate.steps:,} steps, and {memory}.", "bold")
    for name, count in estimate.requests.items():
        say(f"Up to {count:,} requests go to {name}. Their time is not counted.")
    say("These estimates are for this machine, with nothing cached.", "dim")
    warn(*estimate.notes)


def _estimate(file: "ConfigFile") -> "Plan":
    from cli.starting_model import resolve_config
    from trunktune.commands.plan.estimate import estimate_run
    from trunktune.flow.preflight import check_against_models, check_training_settings

    check_training_settings(file.parameters)
    claim_process()
    open_store()
    from zenml_glue.deployed import deployed_versions
    from zenml_glue.registry import find_deployed_versions
    from zenml_glue.run_options import step_names
    from zenml_glue.uploads import share_credentials

    config, start = resolve_config(file)
    starting_model = start.model if start else None
    check_against_models(config, starting_model)
    share_credentials(source.source for source in config.data.sources)
    deployed = deployed_versions(find_deployed_versions(file.model_name, config.stage))
    say("Timing a few real steps and answers.", "dim")
    return estimate_run(config, starting_model, deployed, len(step_names(config)))
