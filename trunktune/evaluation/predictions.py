"""One model's answers to the test items, with what each adds to every metric."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from trunktune.folders import Folder, scratch_folder, write_lines


class Predictions(Folder):
    """`predictions.jsonl` and `.csv` hold the items, and `statistics.npz` an array per metric."""

    @classmethod
    def write(
        cls, rows: Sequence[dict[str, Any]], statistics: Mapping[str, np.ndarray], **facts: Any
    ) -> Self:
        folder = scratch_folder()
        write_lines(folder / "predictions.jsonl", rows)
        write_sheet(folder / "predictions.csv", map(_flat, rows))
        np.savez_compressed(folder / "statistics.npz", *statistics.values())
        return cls.seal(folder, items=len(rows), metrics=list(statistics), **facts)

    @classmethod
    def none(cls) -> Self:
        return cls.write([], {}, scores={}, endings={})

    def rows(self) -> list[dict[str, Any]]:
        return list(self.lines("predictions"))

    def statistics(self, metric: str) -> np.ndarray:
        with np.load(self.path / "statistics.npz") as arrays:
            return arrays[f"arr_{self.facts['metrics'].index(metric)}"]


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    shown = {key: row[key] for key in ("origin", "prompt", "prediction")}
    return shown | {
        "references": "\n".join(row["references"]),
        "ending": row["ending"],
        **row["scores"],
    }


def write_sheet(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """A CSV for spreadsheets: an apostrophe keeps them from running a cell as a formula."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for number, row in enumerate(rows):
            if number == 0:
                writer.writerow(row)
            writer.writerow(map(inert, row.values()))
