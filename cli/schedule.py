"""`schedule`: register or remove the config's schedule, or list all schedules."""

from typing import TYPE_CHECKING

import click

from cli.options import ConfigOptions, with_config
from cli.store import open_store
from cli.terminal import print_table, say, warn
from trunktune.errors import UserError

if TYPE_CHECKING:
    from trunktune.flow.config_file import ConfigFile

SCHEDULERS = "Kubernetes, Kubeflow, Vertex, SageMaker, AzureML, Databricks or Airflow"


def _list_and_exit(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    """Handle `--list` as the options are parsed, because it needs no config."""
    if not is_given:
        return
    open_store()
    from zenml_glue.schedules import all_schedules

    rows = []
    for entry in all_schedules():
        when = entry.cron_expression or f"every {entry.interval_second or 'once'}"
        rows.append((entry.name, when, "yes" if entry.active else "no"))
    if rows:
        print_table(["schedule", "when", "active"], rows)
    else:
        say("There are no schedules.")
    context.exit()


@click.command()
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_and_exit,
    help="List the schedules, and change none.",
)
@with_config
@click.option("--remove", is_flag=True, help="Remove the config's schedule.")
def schedule(options: ConfigOptions, remove: bool) -> None:
    """Register the config's schedule on the active stack, or update it."""
    if remove:
        _remove(_schedule_name(options.read_for_stored_model()))
    else:
        _register(options.read())


def _register(file: "ConfigFile") -> None:
    from croniter import croniter

    from cli.runs import prepare_training

    client = open_store()
    from zenml_glue import schedules

    orchestrator = client.active_stack.orchestrator
    if not orchestrator.config.is_schedulable:
        raise UserError(
            f"The stack {client.active_stack_model.name} has a {orchestrator.flavor} orchestrator, "
            f"which cannot schedule runs. Choose one with {SCHEDULERS}: `zenml stack set NAME`."
        )
    settings = file.run_options.get("schedule")
    if not settings:
        raise UserError(
            f'{file.path.name} has no schedule. Add one: schedule: {{cron_expression: "0 2 * * *"}}'
        )
    cron = settings.get("cron_expression")
    is_kubernetes = orchestrator.flavor == "kubernetes"
    if (cron or is_kubernetes) and not croniter.is_valid(str(cron)):
        raise UserError('schedule.cron_expression must be a cron line, such as "0 2 * * *".')
    if "{time}" not in file.run_options.get("run_name", "{time}"):
        raise UserError("run_name must differ for each scheduled run. Put {date}_{time} in it.")
    schedules.check_data_can_change(file.parameters.data)
    name = _schedule_name(file)
    new_name = schedules.name_for_new_schedule(name)
    overrides = {"schedule": settings | {"name": new_name}}
    if is_kubernetes:
        overrides["settings"] = schedules.forbid_overlap(file.run_options.get("settings") or {})
    else:
        warn("Leave time between scheduled runs: only Kubernetes keeps them from overlapping.")
    earlier = schedules.schedules_named(name)
    for entry in earlier:
        if place := schedules.where_to_delete_by_hand(entry):
            raise UserError(
                f"ZenML cannot replace a schedule on {place}. Delete {entry.name} there, run "
                "`schedule --remove`, and register it again."
            )
    submit = prepare_training(file, no_cache=False, **overrides)
    schedules.replace_schedule(name, new_name, submit)
    say(f"{'Updated' if earlier else 'Created'} the schedule {name}.", "bold green")
    if file.parameters.training.start_from:
        warn("Each scheduled run starts from the version that training.start_from names today.")


def _remove(name: str) -> None:
    client = open_store()
    from zenml_glue.schedules import schedules_named, where_to_delete_by_hand

    found = schedules_named(name)
    if not found:
        raise UserError(f"There is no schedule {name}. `schedule --list` shows them all.")
    for entry in found:
        place = where_to_delete_by_hand(entry)
        client.delete_schedule(entry.id)
        if place:
            warn(
                f"ZenML no longer lists the schedule {entry.name}, but cannot stop it. It keeps "
                f"running until you delete it on {place}, with that service's own console."
            )
        else:
            say(f"Removed the schedule {entry.name}.")


def _schedule_name(file: "ConfigFile") -> str:
    settings = file.run_options.get("schedule") or {}
    return str(settings.get("name") or file.model_name)
