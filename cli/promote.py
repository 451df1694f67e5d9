"""`promote`: put a version in a stage without a verdict."""

from typing import TYPE_CHECKING, Any

import click

from cli.export import show_export_check, stop_if_refused
from cli.options import ConfigOptions, force_option, with_config
from cli.store import stored_version
from cli.terminal import say
from zenml_glue.stages import STAGES

if TYPE_CHECKING:
    from trunktune.config import Config


@click.command()
@with_config
@click.option("--version", "version_name", metavar="V", required=True, help="A version or a stage.")
@click.option("--stage", type=click.Choice(STAGES), help="Default: the config's stage.")
@force_option
def promote(options: ConfigOptions, version_name: str, stage: str | None, force: bool) -> None:
    """Put a version in a stage by hand, for example to roll back."""
    file = options.read_for_stored_model()
    version = stored_version(file, version_name)
    from zenml_glue.registry import adapter_of, local_lock, promote_by_hand

    rule = file.parameters.promotion
    stage = stage or (rule.stage if rule else "staging")
    earlier_stage = version.stage
    # A run that promoted between the export and the move would leave the two apart.
    with local_lock("promotion"):
        adapter_of(version)  # This refuses a version that has no weights, or has just lost them.
        # Without a new export, a rollback would not reach the server.
        if rule and rule.export_to and stage == rule.stage:
            _export(version, rule.export_to, file.parameters, force)
        rolled_back = promote_by_hand(version, stage)
    say(f"Version {version.name} of {file.model_name} is now in {stage}.")
    if earlier_stage in STAGES and earlier_stage != stage:
        say(f"It has left {earlier_stage}, which now has no version.")
    if rolled_back:
        say(f"Version {rolled_back.name} is rolled back, and no run will promote it again.")


def _export(version: Any, destination: str, config: "Config", force: bool) -> None:
    from zenml_glue.export_safety import check_export_to
    from zenml_glue.publishing import export_version

    check_export_to(destination, config)
    check = export_version(version, destination, config.base_model.device, force=force)
    stop_if_refused(check, force, f"{destination} and the stage are left as they were.")
    say(f"Exported it to {destination}.")
    show_export_check(check)
