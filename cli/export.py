"""`export`: write a stored version as a Hugging Face folder or a GGUF file."""

import sys
from typing import TYPE_CHECKING

import click

from cli.options import (
    CHECK_FAILED_STATUS,
    ConfigOptions,
    force_option,
    model_version_option,
    with_config,
)
from cli.store import stored_version
from cli.terminal import say, warn
from trunktune.export.gguf.names import GGUF_TYPES
from trunktune.runtime.printing import printable

if TYPE_CHECKING:
    from trunktune.export.agreement import Agreement


@click.command()
@with_config
@model_version_option
@click.option("--output", metavar="DIR", required=True, help="A new folder, or a URL.")
@click.option(
    "--format",
    type=click.Choice(["hf", "gguf"], case_sensitive=False),
    default="hf",
    help="A Hugging Face folder, or a file for llama.cpp and Ollama.  [default: hf]",
)
@click.option(
    "--quantize",
    type=click.Choice(GGUF_TYPES, case_sensitive=False),
    metavar="TYPE",
    help="For GGUF: bf16, q8_0, q4_k_m and others.  [default: f16]",
)
@click.option("--adapter-only", is_flag=True, help="Leave out the base model's weights.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
@force_option
def export(
    options: ConfigOptions,
    version_name: str | None,
    output: str,
    format: str,
    quantize: str | None,
    adapter_only: bool,
    overwrite: bool,
    force: bool,
) -> None:
    """Export a stored model for a server, and check the export."""
    file = options.read_for_stored_model()
    if quantize and format != "gguf":
        raise click.UsageError("--quantize needs --format gguf.")
    if adapter_only and format == "gguf":
        raise click.UsageError("A GGUF file holds the whole model. Leave out --adapter-only.")
    version = stored_version(file, version_name)
    from zenml_glue.export_safety import check_export_to

    check_export_to(output, file.parameters, overwrite)
    from zenml_glue.publishing import export_version

    gguf_type = (quantize or "f16") if format == "gguf" else None
    device = file.parameters.base_model.device
    say(f"Exporting version {version.name} of {file.model_name}, and checking the export.")
    check = export_version(version, output, device, adapter_only, gguf=gguf_type, force=force)
    stop_if_refused(check, force, f"{output} is left as it was.")
    say(f"Exported version {version.name} of {file.model_name} to {output}.")
    show_export_check(check)


def stop_if_refused(check: "Agreement", force: bool, consequence: str) -> None:
    """Exit if the export was not written, because its check failed."""
    if check.failed and not force:
        reason = f"{check.sentence()}\n{consequence} To export it all the same, add --force."
        click.echo(f"Error: {printable(reason)}", err=True)
        sys.exit(CHECK_FAILED_STATUS)


def show_export_check(check: "Agreement") -> None:
    if check.failed:
        warn(f"Warning: {check.sentence()}")
    else:
        say(check.sentence())
