"""`versions`: list the stored versions of a model."""

from textwrap import shorten, wrap
from typing import Any

import click

from cli.options import ConfigOptions, with_config
from cli.store import open_store
from cli.terminal import say

_VERB_BY_KEY = {"data.mix": "Mixed in", "data.corrections": "Corrected by"}


@click.command()
@with_config
@click.option("--all-files", is_flag=True, help="Name every data file of a large folder.")
def versions(options: ConfigOptions, all_files: bool) -> None:
    """List the model's versions, with their scores, their data and the settings that differ."""
    model_name = options.read_for_stored_model().model_name
    open_store()
    from trunktune.contenders.contender import CANDIDATE
    from trunktune.data.provenance import each_file, summarize_files
    from trunktune.metrics import format_scores
    from zenml_glue.manifests import data_files_of
    from zenml_glue.registry import has_weights, refusal_of, rolled_back_versions, versions_of
    from zenml_glue.version_settings import differing_settings, training_records

    stored = versions_of(model_name)
    if not stored:
        say(f"The model {model_name} has no versions yet.")
        return
    rolled_back = {version.id for version in rolled_back_versions(stored)}
    trained = [version for version in stored if version.get_artifact("adapter")]
    positions = {version.id: position for position, version in enumerate(trained)}
    differences = differing_settings(trained)
    for version in stored:
        metadata: dict[str, Any] = version.run_metadata
        stage = "rolled back" if version.id in rolled_back else version.stage
        if not stage and "verdict" in metadata and refusal_of(version):
            stage = "refused"
        scores = metadata.get("metrics", {}).get(CANDIDATE.name, {})
        scores_text = format_scores(scores)
        pruned = "pruned" if version.id in positions and not has_weights(version) else None
        say("  ".join(filter(None, [version.name, stage, pruned, scores_text])), "bold")
        records = training_records(version)
        size = f", on {records:,} records" if records else ""
        _say_indented(f"Trained {version.created:%Y-%m-%d %H:%M} UTC{size}")
        files = data_files_of(version)
        for line in each_file(files) if all_files else summarize_files(files):
            _say_indented(f"{_VERB_BY_KEY.get(line.key, 'Read')} {line}")
        if version.id in positions:
            for key, values in differences.items():
                value = values[positions[version.id]]
                _say_indented(f"{key}: {shorten(value, 200, placeholder=' …')}")
        _say_indented(metadata.get("verdict", {}).get("reason", "Its run did not finish."), "dim")
        say()
    say("Each score is on its own run's test data. To compare, use `evaluate --against`.", "dim")


def _say_indented(text: str, style: str | None = None) -> None:
    for line in wrap(
        text, 80, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    ):
        say(line, style)
