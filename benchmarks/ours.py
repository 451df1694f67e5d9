"""trunktune's side, with the settings that a run would choose by itself. Each returns seconds."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.works import BATCH_SIZE, GROUP_SIZE, MODEL, NEW_TOKENS, PROMPTS_PER_STEP, Work
from trunktune.config import (
    BaseModelConfig,
    DpoSettings,
    EncodingConfig,
    RewardConfig,
    Rewarding,
    RlhfSettings,
)
from trunktune.data.conversation import Conversation, Message
from trunktune.evaluation.items import Answer
from trunktune.evaluation.prompter import Prompter
from trunktune.evaluation.rewards import Rewarder
from trunktune.folders import scratch_folder
from trunktune.models.adapters import add_lora
from trunktune.models.hardware import Memory
from trunktune.models.loading import load_base, load_for_answers
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.training.dpo import Preference
from trunktune.training.rlhf import Prompt, Reinforcement
from trunktune.training.sft import Supervised
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree.budget import Budget
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.probe import enable_trees


def _base(precision: str) -> BaseModelConfig:
    return BaseModelConfig(id=MODEL, precision=precision, device="cpu")


def _trainable(precision: str) -> Any:
    model = load_base(_base(precision))
    enable_trees(model)
    return add_lora(model, r=16, lora_alpha=32)


def _budget(model: Any, work: Work) -> Budget:
    return Memory(model).budget(longest=max(len(e.ids) for row in work.rows for e in row))


def _train(model: Any, objective: Any, work: Work, batch_size: int = BATCH_SIZE) -> float:
    steps = -(-len(work.records) // batch_size)
    settings = {"output_dir": scratch_folder(), "max_steps": steps, "learning_rate": 1e-4}
    args = training_arguments(torch.device("cpu"), model.dtype, **settings)
    trainer = TreeTrainer(
        model, args, objective, work.records, [], batch_size, _budget(model, work)
    )
    start = time.perf_counter()
    trainer.begin()
    seconds = time.perf_counter() - start
    trainer.train()
    return seconds + sum(entry.get("seconds", 0) for entry in trainer.state.log_history)


def supervised(work: Work, precision: str) -> tuple[float, None]:
    return _train(_trainable(precision), Supervised(), work), None


def preference(work: Work, precision: str) -> tuple[float, None]:
    model = _trainable(precision)
    return _train(model, Preference(DpoSettings(), _budget(model, work), False), work), None


def reinforcement(work: Work, precision: str) -> tuple[float, None]:
    """The reward is the exact match with a constant, which costs neither side any time."""
    model = _trainable(precision)
    chat = Conversation([Message("user", ""), Message("assistant", "yes", parent=0)], rows=[{}])
    prompts = [example.ids[~example.trained] for (example,) in work.records]
    records = [[Prompt(ids, np.zeros(len(ids), bool), Answer(chat, 1))] for ids in prompts]
    rewarding = Rewarding(
        parts=[RewardConfig(metric="exact_match")], system=None, source_column=None
    )
    objective = Reinforcement(
        RlhfSettings(group_size=GROUP_SIZE, max_new_tokens=NEW_TOKENS),
        _budget(model, work),
        Prompter(Encoder(ChatTokenizer(work.tokenizer), EncodingConfig())),
        Rewarder(rewarding, model.device),
    )
    return _train(model, objective, replace(work, records=records), PROMPTS_PER_STEP), None


def answers(work: Work, precision: str) -> tuple[float, list[list[int]]]:
    model = load_for_answers(_base(precision), None)
    prompts = [example.ids[~example.trained] for (example,) in work.records]
    decoding = Decoding(work.stop_ids, NEW_TOKENS, cache_tokens=Memory(model).cache_tokens())
    start = time.perf_counter()
    found = generate(model, prompts, decoding)
    return time.perf_counter() - start, found
