"""Assemble the commands into `trunktune`, and turn expected errors into exit statuses."""

import sys
from io import TextIOWrapper
from typing import Any, cast

import click

from cli.audit import audit
from cli.evaluate import evaluate
from cli.example import example
from cli.export import export
from cli.generate import generate
from cli.init import init
from cli.inspect import inspect
from cli.options import ROOT
from cli.plan import plan
from cli.promote import promote
from cli.prune import prune
from cli.report import report
from cli.schedule import schedule
from cli.score import score
from cli.select import select
from cli.serve import serve
from cli.sweep import sweep
from cli.train import train
from cli.versions import versions
from trunktune.errors import UserError
from trunktune.runtime.error_causes import is_full_disk
from trunktune.runtime.printing import printable
from trunktune.runtime.process import quiet_libraries


@click.group(
    commands=[
        audit,
        evaluate,
        example,
        export,
        generate,
        init,
        inspect,
        plan,
        promote,
        prune,
        report,
        schedule,
        score,
        select,
        serve,
        sweep,
        versions,
    ],
    params=list(train.params),
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# With click's own eager option, `trunktune --version 3 export` would succeed and export nothing.
@click.option("--version", is_flag=True, help="Print the version of trunktune.")
def trunktune(version: bool, **options: Any) -> None:
    """Fine-tune a language model, and promote it only on evidence.

    Without a command, runs the training pipeline.
    """
    if command := click.get_current_context().invoked_subcommand:
        if version or any(options.values()):
            raise click.UsageError(f"Write the options after `{command}`.")
    elif version:
        _print_version()
    else:
        assert train.callback
        train.callback(**options)


def _print_version() -> None:
    from importlib import metadata

    try:
        click.echo(f"trunktune {metadata.version('trunktune')}")
    except metadata.PackageNotFoundError:
        click.echo(f"trunktune is not installed, and runs from the checkout at {ROOT}.")


def main() -> None:
    quiet_libraries()
    # A character that the terminal's encoding lacks must not end a run.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        trunktune()
    except UserError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(2)
    except Exception as error:
        if not is_full_disk(error):
            raise
        where = f" ({error.filename})" if isinstance(error, OSError) and error.filename else ""
        sys.exit(
            f"Error: No space left on the disk{where}. Free some, or move TMPDIR or the artifact "
            "store. The same command then resumes from its last checkpoint."
        )
