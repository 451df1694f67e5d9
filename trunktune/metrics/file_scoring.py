"""Compute a metric over text files that hold one item on each line."""

from collections.abc import Sequence
from pathlib import Path

from trunktune.answers.label import label_key
from trunktune.answers.label_sets import DEFAULT_SEPARATOR, format_labels, split_labels
from trunktune.data.cells import BadRecord
from trunktune.errors import UserError
from trunktune.metrics.classification import MicroF1
from trunktune.metrics.metric import Attempt, TextMetric


def score_files(
    metric: TextMetric,
    predictions: Path,
    references: Sequence[Path],
    sources: Path | None,
    separator: str | None = None,
) -> float:
    """With a `separator`, or under `micro_f1`, each line is a set of labels."""
    if not separator and isinstance(metric, MicroF1):
        separator = DEFAULT_SEPARATOR
    if metric.needs_source and sources is None:
        raise UserError(f"{metric.name} needs --sources: the sentences before correction.")
    paths = [predictions, sources or predictions, *references]
    files = [_read_lines(path) for path in paths]
    # Blank lines at the end of a file are items only where another file has text there.
    item_count = max(map(_length_without_trailing_blanks, files))
    if item_count == 0:
        raise UserError("The files are empty. Each must hold one item on each line.")
    if separator:  # There a blank line is the empty set, so it is an item if every file has it.
        item_count = max(item_count, min(map(len, files)))
    for path, lines in zip(paths, files, strict=True):
        if len(lines) < item_count:
            raise UserError(
                f"{path} has {len(lines):,} lines, but another of the files has {item_count:,}. "
                "Each file needs one line for every item."
            )
    if separator:
        files = [
            _as_label_sets(path, lines, separator) for path, lines in zip(paths, files, strict=True)
        ]
    items = zip(*(lines[:item_count] for lines in files), strict=True)
    attempts = [Attempt(prediction, answers, source) for prediction, source, *answers in items]
    return metric.score(attempts)


def _as_label_sets(path: Path, lines: Sequence[str], separator: str) -> list[str]:
    """Write each line's labels in one spelling and one order."""
    sets = []
    for number, line in enumerate(lines, 1):
        try:
            sets.append(format_labels(sorted(set(map(label_key, split_labels(line, separator))))))
        except BadRecord as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    return sets


def _read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return [line.removesuffix("\n") for line in file]
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _length_without_trailing_blanks(lines: Sequence[str]) -> int:
    return max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
