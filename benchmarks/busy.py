"""Measure training and generation beside another busy program: `python -m benchmarks.busy`.

The same work runs on an idle machine and on a busy one, with a fixed number of threads and with
the number that trunktune adapts. Run it on a machine that has nothing else to do.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import torch

from benchmarks.workloads import MODEL_ID, prompt_ids, viggo
from trunktune.config import BaseModelConfig
from trunktune.models.adapters import add_lora
from trunktune.models.hardware import has_user_set_threads, usable_threads
from trunktune.models.kernels.layers import fuse_layers
from trunktune.models.loading import load_base, load_for_inference
from trunktune.models.memory_budget import Memory
from trunktune.runtime.contention import ThreadGovernor
from trunktune.runtime.process import claim_process, quiet_libraries
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import Example, TokenTree
from trunktune.tree.probe import enable_trees

Work = Callable[[], object]

RECORDS = 4
NEW_TOKENS = 16
# The loop also ends if the benchmark is killed, as it then gets another parent.
BUSY_LOOP = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


@contextmanager
def busy_programs(count: int) -> Iterator[None]:
    """Keep cores busy from sessions of their own, as Linux shares the cores between sessions."""
    command = [sys.executable, "-c", BUSY_LOOP, str(os.getpid())]
    with ExitStack() as stack:
        for _ in range(count):
            program = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(program.kill)
        yield


def training_step(config: BaseModelConfig, examples: list[Example]) -> Work:
    """Return a function that takes a LoRA step, always on the same examples."""
    model = load_base(config)
    enable_trees(model)
    model = add_lora(model, r=16, lora_alpha=32).train()
    fuse_layers(model)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-4, fused=True)

    def step() -> None:
        (-token_logprobs(model, TokenTree.merge(examples)).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def answering(config: BaseModelConfig, examples: list[Example]) -> Work:
    """Return a function that answers the examples' prompts. No token ends an answer early."""
    model = load_for_inference(config, None)
    memory = Memory(model)
    limits = (memory.cache_tokens(), memory.budget(checkpointing=True).tokens)
    prompts = [prompt_ids(example) for example in examples]
    return partial(generate, model, prompts, Decoding([], NEW_TOKENS, 0.0, *limits))


WORK = {"step": training_step, "answers": answering}


def time_calls(work: Work, fixed_threads: int | None, min_seconds: float) -> list[float]:
    """Return the seconds of each call. The first, in which the load has changed, is left out."""
    fixed = patch.object(ThreadGovernor, "threads", return_value=fixed_threads)
    with fixed if fixed_threads else nullcontext():
        work()
        seconds: list[float] = []
        while sum(seconds) < min_seconds:
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
    return seconds


def compare(title: str, work: Work, rounds: int, min_seconds: float) -> None:
    """Print each case's mean time, and its ratio to that of fixed threads on an idle machine."""
    cores = len(os.sched_getaffinity(0))
    usual = None
    for busy_count in (0, cores // 2):
        seconds: dict[str, list[float]] = {"fixed": [], "adapted": []}
        with busy_programs(busy_count):
            for _ in range(rounds):
                seconds["fixed"] += time_calls(work, usable_threads(), min_seconds)
                seconds["adapted"] += time_calls(work, None, min_seconds)
        for kind, times in seconds.items():
            mean = statistics.mean(times)
            usual = usual or mean
            threads = usable_threads() if kind == "fixed" else torch.get_num_threads()
            print(
                f"{title}, {busy_count} of {cores} cores busy, {kind} threads ({threads} at the "
                f"end): {mean:.2f} s ({min(times):.2f}–{max(times):.2f}), "
                f"{mean / usual:.2f} times the usual",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=WORK, help="measure only this")
    parser.add_argument("--model", default=MODEL_ID, help="it must have SmolLM2's vocabulary")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4, help="for each case in each round")
    options = parser.parse_args()
    if has_user_set_threads():
        sys.exit("Unset OMP_NUM_THREADS and MKL_NUM_THREADS, which turn the adaptation off.")
    quiet_libraries()
    claim_process()
    config = BaseModelConfig(id=options.model, precision="float32", device="cpu")
    examples = [example for record in viggo().records[:RECORDS] for example in record]
    for name in [options.work] if options.work else WORK:
        compare(name, WORK[name](config, examples), options.rounds, options.seconds)


if __name__ == "__main__":
    main()
