"""trunktune's side of `benchmarks.speed`, with the settings that a run would choose.

Each task returns its seconds, and its answers if it generates any.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from benchmarks.workloads import (
    BATCH_SIZE,
    GROUP_SIZE,
    NEW_TOKENS,
    Workload,
    longest_length,
    prompt_ids,
)
from trunktune.config import (
    BaseModelConfig,
    RewardConfig,
    RewardSettings,
    RlhfSettings,
    TrainingConfig,
)
from trunktune.data.conversation import Conversation, Message
from trunktune.data.questions import Question
from trunktune.models.adapters import add_lora
from trunktune.models.kernels.layers import fuse_layers
from trunktune.models.loading import load_base, load_for_inference
from trunktune.models.memory_budget import Memory
from trunktune.objectives import OBJECTIVES
from trunktune.objectives.policy import Policy
from trunktune.objectives.rlhf import PromptExample
from trunktune.prompts.prompt_format import PromptFormat
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.runtime.local_files import scratch_folder
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree import merge
from trunktune.tree.budget import Budget
from trunktune.tree.generation import Decoding, generate
from trunktune.tree.merge import Ids
from trunktune.tree.probe import enable_trees


def _base_config(workload: Workload, precision: str) -> BaseModelConfig:
    return BaseModelConfig(id=workload.model, precision=precision, device="cpu")


def _order_without_sharing(rows: Sequence[Ids]) -> Iterator[tuple[int, int]]:
    return ((index, 0) for index in range(len(rows)))


def _train(
    objective: str,
    workload: Workload,
    precision: str,
    rewards: RewardSettings | None = None,
    lora: bool = True,
    shares_prefixes: bool = True,
) -> float:
    model = load_base(_base_config(workload, precision if lora else "float32"))
    enable_trees(model)
    model = add_lora(model, r=16, lora_alpha=32) if lora else model
    fuse_layers(model)
    budget = Memory(model).budget(longest=max(map(longest_length, workload.peer_records)))
    if not shares_prefixes:
        budget = Budget(budget.tokens, budget.tokens, shares_prefixes=False)
        merge.in_tree_order = _order_without_sharing  # No other side runs in this process.
    training = TrainingConfig(rlhf=RlhfSettings(group_size=GROUP_SIZE, max_new_tokens=NEW_TOKENS))
    policy = Policy(model, budget, PromptFormat(ChatTokenizer(workload.tokenizer)), rewards)
    if rewards:
        _ = policy.prompter  # Loading the tokenizer is not timed, on either side.
    steps = math.ceil(len(workload.records) / BATCH_SIZE)
    settings = {"output_dir": scratch_folder(), "max_steps": steps, "learning_rate": 1e-4}
    args = training_arguments(torch.device("cpu"), getattr(torch, precision), **settings)
    loss = OBJECTIVES[objective].loss(training, policy)
    trainer = TreeTrainer(model, args, loss, workload.records, [], BATCH_SIZE, budget)
    start = time.perf_counter()
    trainer.prepare_loss()
    setup_seconds = time.perf_counter() - start
    trainer.train()
    return setup_seconds + sum(entry.get("seconds", 0) for entry in trainer.state.log_history)


def supervised(workload: Workload, precision: str, **settings: bool) -> tuple[float, None]:
    return _train("sft", workload, precision, **settings), None


def preference(workload: Workload, precision: str) -> tuple[float, None]:
    return _train("dpo", workload, precision), None


def reinforcement(workload: Workload, precision: str) -> tuple[float, None]:
    """The reward is the exact match with a constant, which costs neither side any time."""
    chat = Conversation([Message("user", ""), Message("assistant", "yes", parent=0)], rows=[{}])
    prompts = [prompt_ids(example) for (example,) in workload.records]
    records = [[PromptExample(ids, np.zeros(len(ids), bool), Question(chat, 1))] for ids in prompts]
    rewards = RewardSettings(
        parts=[RewardConfig(metric="exact_match")], system=None, source_column=None
    )
    return _train("rlhf", replace(workload, records=records), precision, rewards), None


def generation(workload: Workload, precision: str) -> tuple[float, list[list[int]]]:
    model = load_for_inference(_base_config(workload, precision), None)
    prompts = [prompt_ids(example) for (example,) in workload.records]
    memory = Memory(model)
    limits = (memory.cache_tokens(), memory.budget(checkpointing=True).tokens)
    decoding = Decoding(workload.stop_ids, NEW_TOKENS, 0.0, *limits)
    start = time.perf_counter()
    answers = generate(model, prompts, decoding)
    return time.perf_counter() - start, answers
