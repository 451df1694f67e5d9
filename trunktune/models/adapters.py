"""Put a LoRA adapter on a model: a new one, or one that was saved."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from torch import nn
from transformers import PreTrainedModel

from trunktune.errors import UserError, abbreviated_list
from trunktune.models.adapter_kinds import (
    adapter_settings,
    initialization_problem,
    loading_problem,
    rewrites_base,
    training_problem,
)
from trunktune.models.kernels.lora import fuse_lora
from trunktune.models.lora_targets import excluded_modules, unmatched_targets, unused_settings
from trunktune.models.memory_budget import is_out_of_memory
from trunktune.models.merging import unmergeable_reason
from trunktune.runtime.private.bitsandbytes_internals import import_without_hub_kernels
from trunktune.runtime.private.peft_internals import (
    adapted_layers,
    load_reporting_keys,
    with_fused_experts,
)

# peft raises any of these for settings or files that it cannot use.
_PEFT_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ImportError, RuntimeError)


def add_lora(
    model: PreTrainedModel, new_token_ids: Sequence[int] = (), **settings: Any
) -> PeftModel:
    """Return the model with a new adapter, whose `settings` are those of peft's `LoraConfig`.

    The embeddings of `new_token_ids` are trained too, as LoRA alone cannot teach an unseen token.
    """
    settings = {"task_type": "CAUSAL_LM", "target_modules": "all-linear"} | settings
    problem = initialization_problem(settings) or training_problem(settings, is_quantized(model))
    if problem:
        raise UserError(f"training.lora: {problem}. Remove that key.")
    if new_token_ids and settings.get("trainable_token_indices"):
        configured_ids = settings.pop("trainable_token_indices")
        if not isinstance(configured_ids, list):
            raise UserError(
                "training.lora.trainable_token_indices must be a single list of ids here, because "
                "the template's new tokens are added to it."
            )
        new_token_ids = sorted({*new_token_ids, *configured_ids})

    import_without_hub_kernels()
    try:
        effective_settings = with_fused_experts(model, settings)
        _raise_first(unmatched_targets(model, effective_settings))
        defaults = _new_token_settings(model, new_token_ids, settings) if new_token_ids else {}
        settings["exclude_modules"] = excluded_modules(model, settings)
        adapted = get_peft_model(model, LoraConfig(**(defaults | settings)))
        _raise_first(unused_settings(adapted_layers(model), effective_settings))
    except (*_PEFT_ERRORS, re.error) as error:
        if is_out_of_memory(error):
            raise
        raise UserError(f"training.lora: {error}") from None
    if reason := unmergeable_reason(adapted):
        raise UserError(
            f"training.lora: {reason}, so the adapter could not be exported. Remove that key."
        )
    fuse_lora(adapted)
    return adapted


def load_adapter(model: PreTrainedModel, adapter: Path, trainable: bool = False) -> PeftModel:
    """Return the model with a saved adapter on it, unmerged. Every weight must find its place."""
    settings = adapter_settings(adapter)
    if problem := loading_problem(settings, is_foreign=False):
        raise UserError(
            f"The adapter in {adapter} cannot be put on the weights that it was trained on: "
            f"{problem}. Train it again without that key."
        )

    embeddings = [model.get_input_embeddings().weight, model.get_output_embeddings().weight]
    checksums_before = _checksums(embeddings)
    try:
        adapted, missing, unexpected = load_reporting_keys(model, adapter, trainable)
    except (*_PEFT_ERRORS, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
        if isinstance(error, KeyError):
            cause = f"it lacks {cause}"
        raise _mismatch_error(adapter, cause) from None

    if missing:
        raise _mismatch_error(adapter, f"it lacks {abbreviated_list(missing)}")
    if unused := [key for key in unexpected if "lora_" in key]:
        raise _mismatch_error(adapter, f"the model has no place for {abbreviated_list(unused)}")
    if _checksums(embeddings) != checksums_before and not rewrites_base(settings):
        raise _mismatch_error(adapter, "it was saved with other embeddings than the model's")
    return adapted


def continue_lora(model: PreTrainedModel, adapter: Path) -> PeftModel:
    """Return the model with a saved adapter on it, ready to be trained further."""
    adapted = load_adapter(model, adapter, trainable=True)
    if reason := unmergeable_reason(adapted):
        raise UserError(f"training.start_from: {reason}, so the adapter could not be exported.")
    fuse_lora(adapted)
    return adapted


def trainable_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def is_quantized(model: nn.Module) -> bool:
    return bool(getattr(model, "is_quantized", False))


def _new_token_settings(
    model: PreTrainedModel, token_ids: Sequence[int], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings that train these tokens' rows in the embeddings and in the head."""
    embeddings = model.get_input_embeddings()
    head = model.get_output_embeddings()
    embeddings_name = _module_name(model, embeddings)
    head_name = _module_name(model, head)
    # A layer that the settings already train cannot take a second wrapper.
    names = [name for name in (embeddings_name, head_name) if not _trains_layer(settings, name)]
    # peft follows a tie by itself, but leaves an untied head alone unless it is named.
    if embeddings.weight is head.weight:
        if embeddings_name in names:
            names = [embeddings_name] if head_name in names else []
        elif settings.get("ensure_weight_tying"):
            names = []
    if not names:
        return {}
    return {"trainable_token_indices": {name: list(token_ids) for name in names}}


def _module_name(model: nn.Module, layer: nn.Module) -> str:
    return next(name for name, module in model.named_modules() if module is layer)


def _trains_layer(settings: Mapping[str, Any], layer_name: str) -> bool:
    targets = settings["target_modules"]
    if isinstance(targets, str) and re.fullmatch(targets, layer_name):
        return True
    entries = list(settings.get("modules_to_save") or [])
    if isinstance(targets, list):
        entries += targets
    return any(f".{layer_name}".endswith(f".{entry}") for entry in entries)


def _raise_first(problems: Iterator[str]) -> None:
    if problem := next(problems, None):
        raise UserError(f"training.lora.{problem}")


def _mismatch_error(adapter: Path, cause: str) -> UserError:
    return UserError(
        f"The adapter in {adapter} does not fit base_model.id: {cause}. Set base_model.id to the "
        "model that it was trained on, and check that training.start_from is an adapter that "
        "peft saved for that causal language model."
    )


def _checksums(weights: Sequence[torch.Tensor]) -> list[float]:
    return [weight.sum(1, dtype=torch.float32).abs().sum().item() for weight in weights]
