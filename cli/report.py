"""`report`: copy a version's report out of the artifact store."""

import re
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cli.options import OUTPUT_FILE, ConfigOptions, model_version_option, with_config
from cli.store import stored_version
from cli.terminal import say, warn
from trunktune.errors import UserError
from zenml_glue.stages import STAGES

if TYPE_CHECKING:
    from trunktune.reports.report import Report

_COPIED_FILES = (
    "report.html",
    "predictions.csv",
    "predictions.jsonl",
    "suites.jsonl",
    "judgements.jsonl",
)


@click.command()
@with_config
@model_version_option
@click.option("--output", type=OUTPUT_FILE, help="Write only the HTML page, to this file.")
@click.option("--open", "open_browser", is_flag=True, help="Open the report in a browser.")
def report(
    options: ConfigOptions, version_name: str | None, output: Path | None, open_browser: bool
) -> None:
    """Write a version's report, by default under reports/."""
    file = options.read_for_stored_model()
    version = stored_version(file, version_name)
    artifact = version.get_artifact("report")
    if artifact is None:
        raise UserError(f"Version {version.name} has no report. `evaluate --version` makes one.")
    current = _with_current_stage(artifact.load(), version.stage)
    if output:
        from trunktune.flow.input_files import input_files
        from trunktune.runtime.copies import write_page

        write_page(output, current.page, input_files(file))
    page = output or copy_report(current, f"{file.model_name}-{version.name}")
    say(f"Report: {page}")
    if open_browser and not webbrowser.open(page.resolve().as_uri()):
        warn("No browser was found. Open the file yourself.")


def _with_current_stage(stored: "Report", stage: str | None) -> "Report":
    """Add the version's stage to the report, if it has changed since the run."""
    outcome = stored.manifest.outcome
    if stage not in STAGES:
        stage = None
    if not outcome or stage == (outcome.stage if outcome.promoted else None):
        return stored
    today = f"in {stage}" if stage else "not deployed"
    return stored.concluded(outcome.model_copy(update={"stage_today": today}))


def copy_report(stored: "Report", name: str) -> Path:
    """Copy the report to reports/NAME in the working directory, and return its page."""
    from trunktune.runtime.copies import copy_files

    folder = Path("reports") / re.sub(r"[^\w.-]+", "-", name).lstrip(".")
    files = [stored.path / file_name for file_name in _COPIED_FILES]
    try:
        copies = copy_files(
            [file for file in files if file.is_file() and file.stat().st_size], folder
        )
    except OSError as error:
        raise UserError(f"Cannot write {folder}: {error}. Use `report --output FILE`.") from None
    for file_name, copy in copies.items():
        if copy.name != file_name:
            warn(
                f"{folder / file_name} has other contents and is kept. The new one is {copy.name}."
            )
    return copies["report.html"]
