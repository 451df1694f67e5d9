"""Load the model for training, and decide how many tokens it can take in one forward pass."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers import set_seed

from trunktune.models.adapters import add_lora, continue_lora
from trunktune.models.kernels.layers import fuse_layers
from trunktune.models.loading import load_base, load_tuned
from trunktune.models.lora_targets import non_text_modules
from trunktune.models.memory_budget import Memory
from trunktune.models.model_class import check_is_causal
from trunktune.models.placement import Placement, on_one_device
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.training.hyperparameters import lora_settings
from trunktune.training.sharding import max_pass_count, reshard, sharded_placement
from trunktune.training.training_checks import check_context_length
from trunktune.training.training_job import TrainingJob
from trunktune.tree.budget import Budget
from trunktune.tree.generation import context_length
from trunktune.tree.probe import enable_trees

logger = logging.getLogger(__name__)


def load_trainable_model(job: TrainingJob, dtype: torch.dtype, longest: int) -> Any:
    """Load the model with its adapter, if any. `longest` is the longest example's token count."""
    lora = lora_settings(job.training)
    placement = sharded_placement() if job.training.sharding else on_one_device(job.base_model)
    if lora:
        model = load_base(job.base_model, dtype, placement=placement)
    else:
        model = _load_for_full_training(job, placement)
    check_context_length(longest, context_length(model), job.objective)
    check_is_causal(model, job.base_model.id)
    enable_trees(model)
    reshard(model)
    set_seed(job.seed)
    non_text_parts = non_text_modules(model)
    if lora and job.adapter:
        model = continue_lora(model, job.adapter)
    elif lora:
        model = add_lora(model, ChatTokenizer(job.tokenizer).manifest.new_token_ids, **lora)
    for part in non_text_parts.values():  # DDP would wait for gradients that never come.
        part.requires_grad_(False)
    if lora:
        _warn_about_untrained_experts(model)
    if not job.training.sharding:
        fuse_layers(model)
    return model


def _load_for_full_training(job: TrainingJob, placement: Placement) -> Any:
    """Load every weight in float32, because a lower precision would round small updates away."""
    base = job.base_model.model_copy(update={"precision": "float32"})
    if job.adapter is None:
        return load_base(base, placement=placement)
    model = load_tuned(base, job.adapter, dequantize=True, placement=placement)
    return model.float().requires_grad_()


def _warn_about_untrained_experts(model: Any) -> None:
    """Experts fused into one tensor are not linear layers, so peft and bitsandbytes skip them."""
    experts = {
        name: weight
        for name, weight in model.named_parameters()
        if weight.ndim == 3 and "experts" in name
    }
    if not experts or model.active_peft_config.target_parameters:
        return
    share = sum(weight.numel() for weight in experts.values()) / model.num_parameters()
    names = sorted({name.rpartition(".")[2] for name in experts})
    logger.warning(
        f"The experts are {share:.0%} of the weights, but get no adapter and are never quantised. "
        f"To train them, set training.lora.target_parameters to [{', '.join(names)}]."
    )


def fit_to_memory(job: TrainingJob, model: Any, longest: int) -> Budget:
    """Return the budget of one pass, with activation checkpointing on if the loss needs it."""
    training = job.training
    checkpointing = training.activation_checkpointing
    if checkpointing is None:
        checkpointing = Memory(model).needs_checkpointing(
            job.objective.max_term_tokens(training, longest)
        )
    if checkpointing:
        model.activation_checkpointing_enable({"use_reentrant": False})
    budget = Memory(model).budget(checkpointing, longest)
    if training.sharding:
        budget = replace(budget, in_lockstep=partial(max_pass_count, model.device))
    if tokens := training.token_budget:
        budget = replace(budget, tokens=tokens, targets=min(tokens, budget.targets))
    return budget
