"""Time trunktune and its peers by turns, in one run: `python -m benchmarks.speed [WORK ...]`."""

import argparse
import importlib
import json
import operator
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workloads
from benchmarks.chart import draw_chart
from benchmarks.divergence import gaps_at_divergence
from benchmarks.workloads import BATCH_SIZE, MODEL_ID, Workload
from trunktune.runtime.process import claim_process, quiet_libraries

Settings = dict[str, Any]
PRECISIONS = ["float32", "bfloat16"]
MAX_SLOWDOWN = 1.1
"""The search for the peer's best batch size ends when a larger one is this much slower."""


@dataclass(frozen=True)
class Race:
    """One comparison. `task` names a function that both sides' modules have."""

    load_workload: Callable[[], Workload]
    task: str
    records_per_round: int
    trial_records: int
    """The peer's settings are tried on this many records."""
    rounds: int
    peer_batch_sizes: tuple[int, ...]
    can_pack: bool = False
    shared_settings: Settings = field(default_factory=dict)


GRAMMAR = Race(workloads.grammar, "supervised", 3 * BATCH_SIZE, 16, 3, (4, 8, 16), can_pack=True)
RACES = {
    "viggo": Race(workloads.viggo, "supervised", 2 * BATCH_SIZE, 8, 3, (2, 4, 8), can_pack=True),
    "grammar": GRAMMAR,
    "full": replace(GRAMMAR, shared_settings={"lora": False}),
    "answers": Race(workloads.viggo, "generation", 256, 32, 1, (32, 64, 128, 256)),
    "chained": Race(workloads.chained, "supervised", 2 * BATCH_SIZE, 2, 1, (1, 2, 4), True),
    "dpo": Race(workloads.preferences, "preference", 2 * BATCH_SIZE, 4, 1, (1, 2, 4)),
    "rlhf": Race(workloads.viggo, "reinforcement", 2 * BATCH_SIZE, 2, 1, (2, 4, 8)),
}


@dataclass(frozen=True)
class Side:
    module: str
    settings: Settings
    tunes_allocator: bool = True


class Result(NamedTuple):
    seconds: float
    answers: list[list[int]] | None
    peak_gb: float


def _run_task(side: Side, task: str, workload: Workload, precision: str) -> Result:
    quiet_libraries()
    if side.tunes_allocator:
        claim_process()
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    run = getattr(importlib.import_module(f"benchmarks.{side.module}"), task)
    seconds, answers = run(workload, precision, **side.settings)
    return Result(seconds, answers, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def new_process() -> ProcessPoolExecutor:
    """Return a process for one side, so that its peak memory is measured alone."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def fastest_peer_settings(
    race: Race, workload: Workload, precision: str, process: ProcessPoolExecutor
) -> Settings:
    """Choose the kind of attention first, then the batch size, and then whether to pack."""

    def settings(attention: str, size: int, packs: bool) -> Settings:
        packing = {"padding_free": True} if packs else {}
        return race.shared_settings | {"attention": attention, "micro_batch": size} | packing

    @cache
    def seconds(attention: str, size: int, packs: bool = False, records: int = 0) -> float:
        min_records = size if race.task == "generation" else 0
        records = records or max(race.trial_records, min_records)
        side = Side("peer_side", settings(attention, size, packs))
        future = process.submit(_run_task, side, race.task, workload.part(0, records), precision)
        per_record = future.result().seconds / records
        print(f"  the peer with {side.settings}: {per_record:.3f} s a record", flush=True)
        return per_record

    best, *larger_sizes = race.peer_batch_sizes
    seconds("sdpa", best, records=1)  # This only warms the process up.
    attention = min(("sdpa", "eager"), key=lambda kind: seconds(kind, best))
    for size in larger_sizes:
        if seconds(attention, size) > MAX_SLOWDOWN * seconds(attention, best):
            break
        if seconds(attention, size) < seconds(attention, best):
            best = size
    packs = race.can_pack and seconds(attention, best, True) < seconds(attention, best)
    return settings(attention, best, packs)


def run_by_turns(
    sides: dict[str, Side],
    task: str,
    parts: list[Workload],
    precision: str,
    processes: dict[str, ProcessPoolExecutor],
) -> dict[str, list[Result]]:
    """Run every side on every part, after a warm-up. The sides swap their order in each round."""
    results: dict[str, list[Result]] = {name: [] for name in sides}
    for number, part in enumerate([parts[0].part(0, 1), *parts]):
        for name in reversed(sides) if number % 2 else sides:
            future = processes[name].submit(_run_task, sides[name], task, part, precision)
            results[name].append(future.result())
    return {name: rounds[1:] for name, rounds in results.items()}


def rates_and_ratios(results: dict[str, list[Result]], records: int) -> dict[str, Any]:
    """Return each side's speed in each round of this many records, alone and against the peer's."""
    seconds = {name: np.array([result.seconds for result in results[name]]) for name in results}
    return {
        "ratios": {name: (seconds["peer"] / seconds[name]).tolist() for name in results},
        "records_per_second": {name: (records / seconds[name]).tolist() for name in results},
    }


def run_race(race: Race, precision: str, rounds: int | None) -> dict[str, Any]:
    """Return one race's figures, as `--json` stores them."""
    workload = race.load_workload()
    with new_process() as process:
        fastest = fastest_peer_settings(race, workload, precision, process)
    shared = race.shared_settings
    sides = {"ours": Side("trunktune_side", shared), "peer": Side("peer_side", fastest)}
    if race.task == "supervised":
        sides["unshared"] = Side("trunktune_side", shared | {"shares_prefixes": False})
    count = race.records_per_round
    parts = [workload.part(number * count, count) for number in range(rounds or race.rounds)]
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in sides}
        results = run_by_turns(sides, race.task, parts, precision, processes)
    with new_process() as process:
        side = replace(sides["peer"], tunes_allocator=False)
        one_batch = workload.part(0, max(BATCH_SIZE, fastest["micro_batch"]))
        untuned = process.submit(_run_task, side, race.task, one_batch, precision).result()

    figures = {
        "peer_setting": fastest,
        **rates_and_ratios(results, count),
        "peak_gigabytes": {name: results[name][-1].peak_gb for name in sides},
        "peer_gigabytes_with_its_own_allocator": untuned.peak_gb,
    }
    if race.task == "supervised":
        # A trained weight needs a third product, for its own gradient.
        operations = sum(map(_count_operations, parts)) * (1 if shared.get("lora", True) else 1.5)
        rate = product_rate(precision)
        figures["product_rate"] = rate
        seconds = sum(result.seconds for result in results["ours"])
        figures["share_of_product_rate"] = operations / seconds / rate
    if race.task == "generation":
        ours = [answer for result in results["ours"] for answer in result.answers]
        theirs = [answer for result in results["peer"] for answer in result.answers]
        figures["same_answers"] = [sum(map(operator.eq, ours, theirs)), len(ours)]
        figures["gaps_where_they_part"] = gaps_at_divergence(workload, ours, theirs)
    return figures


def _count_operations(workload: Workload) -> float:
    """A frozen weight costs 4 operations a token: a product forward, and one back to its input."""
    from transformers import AutoConfig

    from trunktune.tree.merge import count_nodes

    shape = AutoConfig.from_pretrained(MODEL_ID)
    attention = 2 * (shape.num_attention_heads + shape.num_key_value_heads) * shape.head_dim
    per_token = shape.num_hidden_layers * (attention + 3 * shape.intermediate_size)
    total = 0
    for start in range(0, len(workload.records), BATCH_SIZE):
        records = workload.records[start : start + BATCH_SIZE]
        examples = [example for record in records for example in record]
        targets = sum(example.target_count for example in examples)
        total += count_nodes(examples) * per_token + targets * shape.vocab_size
    return 4 * shape.hidden_size * total


def product_rate(precision: str) -> float:
    """Return the operations a second of the fastest library, at its best of ten large products."""
    import torch

    from trunktune.models.kernels.products import linear

    matrix = torch.randn(2048, 2048).to(getattr(torch, precision))
    times = []
    for product in [linear, torch.nn.functional.linear] * 10:
        start = time.perf_counter()
        product(matrix, matrix, None)
        times.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(times)


def _median_and_range(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def print_figures(figures: dict[str, Any]) -> None:
    by_side = ("records_per_second", "ratios")
    for side in figures["ratios"]:
        rates = _median_and_range(figures["records_per_second"][side])
        ratios = _median_and_range(figures["ratios"][side])
        print(f"  {side}: {rates} records/s, {ratios}×")
    for key, value in figures.items():
        if key not in by_side:
            print(f"  {key.replace('_', ' ')}: {value}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "races", metavar="WORK", nargs="*", default=list(RACES), help=", ".join(RACES)
    )
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--precision", choices=PRECISIONS, help="By default, all that the CPU has.")
    parser.add_argument("--json", type=Path, help="Add the figures to this file.")
    parser.add_argument("--chart", type=Path, help="Draw the figures there, with those of --json.")
    options = parser.parse_args()
    quiet_libraries()
    from trunktune.models.hardware import cpu_has_bfloat16

    native = PRECISIONS if cpu_has_bfloat16() else ["float32"]
    has_earlier = options.json and options.json.exists()
    races = json.loads(options.json.read_bytes()) if has_earlier else {}
    for precision in [options.precision] if options.precision else native:
        for name in options.races:
            print(f"{name}, {precision}", flush=True)
            figures = run_race(RACES[name], precision, options.rounds)
            print_figures(figures)
            races[f"{name} {precision}"] = figures
            if options.json:
                options.json.write_text(json.dumps(races, indent=1))
    if options.chart:
        draw_chart(races, options.chart)


if __name__ == "__main__":
    main()
