"""`prune`: free the weights of old versions and sweep trials, and abandoned checkpoints."""

import sys
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import click
from rich.filesize import decimal

from cli.options import ConfigOptions, with_config
from cli.store import open_store
from cli.terminal import print_table, say, warn

if TYPE_CHECKING:
    from zenml_glue.prune_plan import Deletion, PrunePlan


@click.command()
@with_config
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    metavar="N",
    default=3,
    help="Also keep the weights of the N newest trainings.  [default: 3]",
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask on a terminal.")
def prune(options: ConfigOptions, keep: int, dry_run: bool, yes: bool) -> None:
    """Free the weights of old versions and sweep trials, and abandoned checkpoints."""
    file = options.read_for_stored_model()
    open_store()
    from zenml_glue import pruning
    from zenml_glue.prune_plan import plan_pruning

    make_plan = partial(plan_pruning, file.model_name, file.parameters.stage, keep)
    plan = make_plan()
    _show_kept(plan)
    if not plan.deletions:
        say(f"There is nothing to prune of {file.model_name}.")
        return
    _show_deletions(plan.deletions)
    total = _total_size(plan.deletions)
    if dry_run:
        say(f"This would free {total}. Nothing was deleted.")
        return
    if sys.stdin.isatty() and not yes:
        click.confirm(f"Delete these {total} for good?", abort=True)
    deleted = pruning.prune(plan, make_plan)
    if len(deleted) < len(plan.deletions):
        warn("Some of these came into use after they were listed, and stay.")
    say(f"Freed {_total_size(deleted)}. Reports, scores and lineage stay.")


def _show_kept(plan: "PrunePlan") -> None:
    if plan.kept:
        print_table(["Keep", "Why"], [(f"version {name}", why) for name, why in plan.kept.items()])
        say()
    for name in plan.unfinished_runs:
        say(f"The run {name} has not finished, so its files and all sweep trials stay.")


def _show_deletions(deletions: list["Deletion"]) -> None:
    by_owner: dict[str, list[Deletion]] = {}
    for deletion in deletions:
        by_owner.setdefault(deletion.owner, []).append(deletion)
    rows = [
        (owner, ", ".join(dict.fromkeys(entry.content for entry in group)), _total_size(group))
        for owner, group in by_owner.items()
    ]
    print_table(["Delete", "What", "Size"], rows)
    say()


def _total_size(deletions: Iterable["Deletion"]) -> str:
    return decimal(sum(deletion.size for deletion in deletions))
