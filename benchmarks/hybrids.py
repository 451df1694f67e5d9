"""Time hybrid models beside their peers: `python -m benchmarks.hybrids [MODEL ...]`.

The models have a published model's widths and random weights. They keep its last few layers, and
the same share of its vocabulary, so the output head has the same share of the work as in the whole.
"""

import argparse
import json
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import speed, workloads
from benchmarks.speed import Race, Side
from benchmarks.workloads import BATCH_SIZE, Workload
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.process import quiet_libraries
from trunktune.tree.merge import Example

LFM2_ATTENTION_LAYERS = (2, 5, 8, 10, 12, 14)
SHAPES: dict[str, dict[str, Any]] = {
    "LFM2-350M": {
        "model_type": "lfm2",
        "layer_types": [
            "full_attention" if layer in LFM2_ATTENTION_LAYERS else "conv" for layer in range(16)
        ],
        "vocab_size": 65_536,
        "hidden_size": 1024,
        "intermediate_size": 4608,
        "block_auto_adjust_ff_dim": False,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    },
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 6,
        "vocab_size": 248_320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    },
}
SPECIAL_TOKENS = 17
ANSWERS_PER_ROUND = 32
MAX_ROUNDS = 4
MAX_RECORDS = ANSWERS_PER_ROUND * MAX_ROUNDS
VOCABULARY_MULTIPLE = 128
"""Published vocabularies are padded to a round size, which multiplies faster."""


def unshared() -> Workload:
    """Take the grammar corrections, and start each with a token of its own."""
    workload = workloads.grammar().part(0, MAX_RECORDS)
    return _with_ids(workload, lambda row, ids: np.append(SPECIAL_TOKENS + row, ids[1:]))


# The peer cannot pack: without their fused kernels, recurrent layers would mix the packed rows.
TRAINING = Race(workloads.viggo, "supervised", BATCH_SIZE, 8, 1, (2, 4, 8))
ANSWERS = Race(workloads.viggo, "generation", ANSWERS_PER_ROUND, 16, 1, (16, 32))
RACES = {
    "viggo": TRAINING,
    "unshared": Race(unshared, "supervised", BATCH_SIZE, BATCH_SIZE, 1, (4, 8, 16)),
    "viggo answers": ANSWERS,
    "unshared answers": replace(ANSWERS, load_workload=unshared),
}


def _with_ids(workload: Workload, change: Callable[[int, np.ndarray], np.ndarray]) -> Workload:
    records = [
        [Example(change(row, example.ids).astype(np.int32), example.trained)]
        for row, (example,) in enumerate(workload.records)
    ]
    return replace(workload, records=records, peer_records=records)


def _renumbered(workload: Workload) -> Workload:
    """Number the tokens that occur from 0, so that they fit a smaller vocabulary."""
    all_ids = np.concatenate([example.ids for (example,) in workload.records])
    used = np.union1d(np.arange(SPECIAL_TOKENS), all_ids)
    return _with_ids(workload, lambda _, ids: np.searchsorted(used, ids))


def _shortened(shape: dict[str, Any], layer_count: int) -> dict[str, Any]:
    """Keep the last layers, and the same share of the vocabulary."""
    layer_types = shape["layer_types"][-layer_count:]
    tokens = shape["vocab_size"] * len(layer_types) / len(shape["layer_types"])
    vocab_size = math.ceil(tokens / VOCABULARY_MULTIPLE) * VOCABULARY_MULTIPLE
    return shape | {"layer_types": layer_types, "vocab_size": vocab_size}


def _describe(model: str, shape: dict[str, Any]) -> str:
    whole = SHAPES[model]
    layers = shape["layer_types"]
    return (
        f"{model} with random weights, {len(layers)} of its {len(whole['layer_types'])} layers "
        f"({', '.join(layers)}) and {shape['vocab_size']:,} of its {whole['vocab_size']:,} tokens"
    )


def _save_random_model(shape: dict[str, Any], precision: str) -> str:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    torch.manual_seed(0)
    layer_count = len(shape["layer_types"])
    config = AutoConfig.for_model(**shape, num_hidden_layers=layer_count, tie_word_embeddings=True)
    folder = scratch_folder()
    model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, precision))
    model.save_pretrained(folder)
    return str(folder)


def _run_race(
    race: Race, workload: Workload, precision: str, processes: dict[str, Any]
) -> dict[str, Any]:
    fastest = speed.fastest_peer_settings(race, workload, precision, processes["peer"])
    sides = {"ours": Side("trunktune_side", {}), "peer": Side("peer_side", fastest)}
    count = race.records_per_round
    parts = [workload.part(number * count, count) for number in range(race.rounds)]
    results = speed.run_by_turns(sides, race.task, parts, precision, processes)
    figures = {"peer_setting": fastest} | speed.rates_and_ratios(results, count)
    if race.task == "generation":
        ours, theirs = (results[name][0].answers for name in sides)
        figures["same_answers"] = [sum(map(operator.eq, ours, theirs)), count]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", metavar="MODEL", nargs="*", default=list(SHAPES), help=", ".join(SHAPES)
    )
    parser.add_argument(
        "--precision", choices=speed.PRECISIONS, help="By default, the one that a run would choose."
    )
    parser.add_argument("--layers", type=int, default=2, help="Keep this many layers, at least 2.")
    parser.add_argument("--rounds", type=int, default=1, choices=range(1, MAX_ROUNDS + 1))
    parser.add_argument("--json", type=Path, help="Write the figures to this file.")
    options = parser.parse_args()
    quiet_libraries()
    from trunktune.models.hardware import cpu_has_bfloat16

    precision = options.precision or ("bfloat16" if cpu_has_bfloat16() else "float32")
    loaders = {race.load_workload for race in RACES.values()}
    data = {load: _renumbered(load().part(0, MAX_RECORDS)) for load in loaders}
    all_figures = {}
    with speed.new_process() as ours, speed.new_process() as peer:
        for model in options.models:
            shape = _shortened(SHAPES[model], options.layers)
            print(_describe(model, shape))
            folder = _save_random_model(shape, precision)
            for name, race in RACES.items():
                title = f"{model}, {len(shape['layer_types'])} layers, {name}, {precision}"
                print(title, flush=True)
                workload = replace(data[race.load_workload], model=folder)
                repeated = replace(race, rounds=options.rounds)
                figures = _run_race(repeated, workload, precision, {"ours": ours, "peer": peer})
                speed.print_figures(figures)
                all_figures[title] = figures
                if options.json:
                    options.json.write_text(json.dumps(all_figures, indent=1))


if __name__ == "__main__":
    main()
