"""`score`: compute a metric over text files."""

from pathlib import Path

import click

from cli.options import INPUT_FILE


class _TextMetricChoice(click.Choice):
    """A choice that imports the metrics only when `score` is used, to keep `--help` quick."""

    def __init__(self) -> None:
        self.case_sensitive = False

    @property
    def choices(self) -> list[str]:  # type: ignore[override]
        from trunktune.metrics import TEXT_METRICS

        return list(TEXT_METRICS)


@click.command()
@click.option("--metric", type=_TextMetricChoice(), required=True)
@click.option("--predictions", type=INPUT_FILE, required=True)
@click.option(
    "--references", type=INPUT_FILE, multiple=True, required=True, help="May be repeated."
)
@click.option("--sources", type=INPUT_FILE, help="The uncorrected text, for gleu.")
@click.option("--separator", help="Read each line as a set of labels, with this between them.")
def score(
    metric: str,
    predictions: Path,
    references: tuple[Path, ...],
    sources: Path | None,
    separator: str | None,
) -> None:
    """Compute a metric over text files that have one item on each line."""
    from trunktune.metrics import TEXT_METRICS
    from trunktune.metrics.file_scoring import score_files

    value = score_files(TEXT_METRICS[metric], predictions, references, sources, separator)
    click.echo(f"{metric} {value:.6f}")
