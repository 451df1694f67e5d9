"""Measure how preparation grows with the data: `python -m benchmarks.preparation`."""

import argparse
import csv
import json
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.processes import measure
from benchmarks.workloads import DATA
from trunktune.runtime.local_files import scratch_folder


def _write_csv(header: list[str], rows: Iterable[Iterable[object]]) -> Path:
    source: Path = scratch_folder() / "data.csv"
    with source.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
    return source


def _write_json(records: Iterable[object]) -> Path:
    """Write one JSON array, a record at a time."""
    source = scratch_folder() / "data.json"
    with source.open("w", encoding="utf-8") as file:
        for number, record in enumerate(records):
            file.write(("," if number else "[") + json.dumps(record))
        file.write("]")
    return source


def _repeat_numbered(rows: list[list[str]], count: int) -> Iterator[tuple[int, list[str]]]:
    return enumerate(islice(cycle(rows), count))


def _measure_inspect(title: str, config: str, source: Path) -> None:
    train_only = ["--set", "data.test_fraction=0", "--set", "data.validation_fraction=0"]
    result = measure("inspect", "--config", config, "--data", source, *train_only)
    print(f"{title}: {result.seconds:.0f} s, {result.peak_gb:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="measure only this number of ViGGO rows")
    only_rows = parser.parse_args().rows
    with (DATA / "viggo" / "train.csv").open(encoding="utf-8-sig") as file:
        header, *viggo = csv.reader(file)

    for count in [only_rows] if only_rows else [50_000, 500_000]:
        # The number makes each row a new one, so that the cache of whole texts does not help.
        rows = (
            (meaning, f"{sentence} ({number})")
            for number, (meaning, sentence) in _repeat_numbered(viggo, count)
        )
        _measure_inspect(f"{count:,} ViGGO rows", "finetune.yaml", _write_csv(header, rows))
    if only_rows:
        return

    # Ids start at 1, so each round's parent is its number, and the first round has none.
    rounds = (
        (number + 1, number or "", sentence, meaning)
        for number, (meaning, sentence) in enumerate(viggo[:2000])
    )
    source = _write_csv(["id", "parent_id", "instruction", "output"], rounds)
    _measure_inspect("A chain of 2,000 rounds", "chained.yaml", source)

    for width in (1600, 16_000):
        wide_header = [*header, *map(str, range(width))]
        source = _write_csv(wide_header, (row + ["x"] * width for row in viggo[:100]))
        _measure_inspect(f"100 rows of {width:,} columns", "finetune.yaml", source)

    for count in (20_000, 200_000):
        source = _write_json(
            dict(zip(header, row, strict=True)) | {"id": number}
            for number, row in _repeat_numbered(viggo, count)
        )
        megabytes = source.stat().st_size / 1e6
        _measure_inspect(f"A .json of {megabytes:.0f} MB", "finetune.yaml", source)


if __name__ == "__main__":
    main()
