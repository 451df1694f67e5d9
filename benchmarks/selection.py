"""Compare `select` with a random choice on Banking77: `python -m benchmarks.selection FOLDER`.

The true labels stand in for a person. FOLDER keeps each model and score, so a run can resume.
"""

import csv
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import trunktune
from benchmarks.workloads import DATA, MODEL_ID, ROOT, read_csv
from trunktune.commands.select.selection import Selection
from trunktune.config import Config
from trunktune.runtime.process import claim_process, quiet_libraries

SEEDS = (0, 1, 2)
FIRST_PER_INTENT = 5
ADDED_PER_INTENT = 10
VALIDATION_PER_INTENT = 10
FIRST_EPOCHS = 3
LATER_EPOCHS = 2

Rows = list[dict[str, str]]


def write_rows(path: Path, rows: Rows, columns: tuple[str, ...] = ("text", "category")) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def take_per_intent(rows: Rows, count: int, seed: int) -> tuple[Rows, Rows]:
    """Return `count` random rows of each intent, and the other rows in a random order."""
    taken = defaultdict(list)
    others = []
    for row in random.Random(seed).sample(rows, len(rows)):
        same_intent = taken[row["category"]]
        (same_intent if len(same_intent) < count else others).append(row)
    random.Random(seed).shuffle(others)
    return [row for group in taken.values() for row in group], others


def split_data(seed: int) -> tuple[Rows, Rows, Rows]:
    """Return the first labelled rows, the unlabelled pool, and the rows for choosing settings."""
    rows = read_csv(DATA / "banking77" / "train.csv")
    validation, others = take_per_intent(rows, VALIDATION_PER_INTENT, seed=77)
    first, pool = take_per_intent(others, FIRST_PER_INTENT, seed)
    return first, pool, validation


def config_for(source: Path, seed: int, epochs: int = FIRST_EPOCHS) -> Config:
    changes = [
        f"data.source={source}",
        f"base_model.id={MODEL_ID}",
        f"seed={seed}",
        "data.test_fraction=0",
        "data.validation_fraction=0",
        f"training.epochs={epochs}",
        "training.batch_size=8",
        "training.learning_rate=1e-3",
        "promotion=null",
    ]
    return trunktune.load_config(ROOT / "configs" / "banking77.yaml", changes)


def trained_on(rows: Rows, folder: Path, seed: int, epochs: int) -> trunktune.Model:
    if not folder.exists():
        config = config_for(write_rows(folder.with_suffix(".csv"), rows), seed, epochs)
        unfinished = folder.with_suffix(".unfinished")
        trunktune.train(trunktune.prepare(config), unfinished)
        unfinished.rename(folder)
    return trunktune.Model(folder)


def test_accuracy(rows: Rows, folder: Path, seed: int) -> float:
    score_file = folder.with_suffix(".accuracy")
    if not score_file.exists():
        test = read_csv(DATA / "banking77" / "test.csv")
        model = trained_on(rows, folder, seed, LATER_EPOCHS)
        answers = model.answer([row["text"] for row in test])
        right = [answer == row["category"] for answer, row in zip(answers, test, strict=True)]
        score_file.write_text(str(statistics.mean(right)))
    return float(score_file.read_text())


def selected_rows(first: Rows, pool: Rows, folder: Path, seed: int) -> Rows:
    """Return the rows that `select` chooses with a model that knows only the first labels."""
    chosen_file = folder / f"chosen-{seed}.csv"
    if not chosen_file.exists():
        model = trained_on(first, folder / f"first-{seed}", seed, FIRST_EPOCHS)
        unlabelled = write_rows(folder / f"unlabelled-{seed}.csv", pool, ("text",))
        config = config_for(folder / f"first-{seed}.csv", seed)
        rows = Selection(config, unlabelled, added_count(first), model).rows()
        label_of = {row["text"]: row["category"] for row in pool}
        write_rows(chosen_file, [row | {"category": label_of[row["text"]]} for row in rows])
    return read_csv(chosen_file)


def added_count(first: Rows) -> int:
    return len(first) // FIRST_PER_INTENT * ADDED_PER_INTENT


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    gains = []
    for seed in SEEDS:
        first, pool, _ = split_data(seed)
        selected = selected_rows(first, pool, folder, seed)
        ours = test_accuracy(first + selected, folder / f"selected-{seed}", seed)
        drawn = test_accuracy(first + pool[: added_count(first)], folder / f"random-{seed}", seed)
        print(f"Seed {seed}: {ours:.1%} after `select`, and {drawn:.1%} after a random choice.")
        gains.append(ours - drawn)
    print(f"The mean gain is {100 * statistics.mean(gains):.1f} points.")


if __name__ == "__main__":
    quiet_libraries()
    claim_process()
    main(Path(sys.argv[1]).absolute())
