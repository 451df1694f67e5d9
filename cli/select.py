"""`select`: choose the unlabelled records that are most worth labelling."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cli.options import (
    OUTPUT_FILE,
    ConfigOptions,
    model_version_option,
    overwrite_option,
    with_config,
)
from cli.store import open_store, stored_model
from cli.terminal import say, warn
from trunktune.errors import counted

if TYPE_CHECKING:
    from trunktune.contenders.model import Model
    from trunktune.flow.config_file import ConfigFile

MAX_COUNT = 10_000


@click.command()
@with_config
@model_version_option
@click.option(
    "--input",
    "source",
    type=click.Path(exists=True, path_type=Path),
    required=True,
    help="The unlabelled records: a file, or a folder such as the server's log.",
)
@click.option(
    "--count", type=click.IntRange(1, MAX_COUNT), required=True, help="How many to choose."
)
@click.option("--output", type=OUTPUT_FILE, required=True, help="A workbook, CSV or JSON Lines.")
@overwrite_option
def select(
    options: ConfigOptions,
    version_name: str | None,
    source: Path,
    count: int,
    output: Path,
    overwrite: bool,
) -> None:
    """Choose the unlabelled records that are most worth labelling."""
    file = options.read(data_is_read=False)
    from trunktune.flow.input_files import input_files
    from trunktune.runtime.outputs import check_output

    inputs = [source, *source.rglob("*"), *input_files(file)]
    check_output(output, inputs, overwrite)
    model = _model_to_ask(file, version_name)
    from trunktune.commands.select.selection import Selection
    from trunktune.data.io.writers import check_table_fits, open_table_writer

    selection = Selection(file.parameters, source, count, model)
    check_table_fits(output, selection.largest_shape())
    warn(*selection.notes, *(model.notes if model else ()))
    rows = selection.rows()
    with open_table_writer(output, selection.shape_of(rows), inputs, overwrite) as writer:
        writer.write(rows)
    warn(*writer.notes)
    say(f"Wrote {counted(len(rows), 'record')} to {output}, the most useful first.")
    columns = " and ".join(f"`{name}`" for name in selection.answer_columns)
    say(f"Write the right answers under {columns}, and name the file in data.corrections.")


def _model_to_ask(file: "ConfigFile", version_name: str | None) -> "Model | None":
    """Return the version whose doubt counts, or None if there is none that may be taken."""
    open_store()
    from zenml_glue.registry import NoDefaultVersionError, NoTrainedVersionError

    try:
        return stored_model(file, version_name)
    except NoDefaultVersionError as error:
        warn(
            f"{error.reason}\nSo the records are chosen for their variety alone. To use that "
            f"version's doubt as well, add --version {error.newest}."
        )
    except NoTrainedVersionError:
        if version_name:
            raise
        say("No version is trained yet, so the records are chosen for their variety alone.", "dim")
    return None
