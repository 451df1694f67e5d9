"""trunktune's side, with the settings that a run would choose by itself. Each returns seconds."""

import time
from typing import Any

import torch

from benchmarks.works import BATCH_SIZE, MODEL, Work
from trunktune.config import BaseModelConfig
from trunktune.folders import scratch_folder
from trunktune.models.adapters import add_lora
from trunktune.models.hardware import Memory
from trunktune.models.loading import load_base, load_for_answers
from trunktune.training.sft import Supervised
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.probe import enable_trees

NEW_TOKENS = 64


def _base(precision: str) -> BaseModelConfig:
    return BaseModelConfig(id=MODEL, precision=precision, device="cpu")


def _trainable(precision: str) -> Any:
    model = load_base(_base(precision))
    enable_trees(model)
    return add_lora(model, r=16, lora_alpha=32)


def _train(model: Any, objective: Any, work: Work, batch_size: int = BATCH_SIZE) -> float:
    steps = -(-len(work.records) // batch_size)
    settings = {"output_dir": scratch_folder(), "max_steps": steps, "learning_rate": 1e-4}
    args = training_arguments(torch.device("cpu"), model.dtype, **settings)
    trainer = TreeTrainer(
        model, args, objective, work.records, [], batch_size, Memory(model).budget()
    )
    trainer.train()
    return sum(entry.get("seconds", 0) for entry in trainer.state.log_history)


def supervised(work: Work, precision: str) -> tuple[float, None]:
    return _train(_trainable(precision), Supervised(), work), None


def answers(work: Work, precision: str) -> tuple[float, list[list[int]]]:
    model = load_for_answers(_base(precision), None)
    prompts = [example.ids[~example.trained] for (example,) in work.records]
    decoding = Decoding(work.stop_ids, NEW_TOKENS, cache_tokens=Memory(model).cache_tokens())
    start = time.perf_counter()
    found = generate(model, prompts, decoding)
    return time.perf_counter() - start, found
