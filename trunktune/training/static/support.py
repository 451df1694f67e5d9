"""Decide whether a run can take the static step."""

import logging
from typing import Any

import torch
from torch import nn
from transformers import TrainingArguments

from trunktune.runtime.private.peft_internals import has_trainable_tokens
from trunktune.training.static.arithmetic import Arithmetic
from trunktune.training.static.compiled_model import decoder_layers
from trunktune.training.static.sizes import AtAnyCost, WhenItPays
from trunktune.training.static.step import StaticStep
from trunktune.tree.attention import uses_tree_attention
from trunktune.tree.budget import Budget
from trunktune.tree.padded_generation import rotation_depends_on_length

logger = logging.getLogger(__name__)

# These add noise, compile by themselves, or rule out a choice that depends on measured times.
_CONFLICTING_ARGUMENTS = ("neftune_noise_alpha", "torch_compile", "full_determinism")
# These optimisers update each weight from a hook in the backward pass, which a graph never calls.
_HOOKED_OPTIMISERS = ("layerwise", "lomo")


def choose_static_step(
    model: Any, args: TrainingArguments, dtype: torch.dtype, budget: Budget, setting: bool | None
) -> StaticStep | None:
    """Return the run's static step, if it can have one. `setting` is `training.static_step`."""
    if setting is False:
        return None
    reason: str | None = "the run is not on a CUDA device"
    if model.device.type == "cuda":
        reason = unsupported_by_run(args) or unsupported_by_model(model)
    if reason:
        if setting:
            logger.warning(f"training.static_step has no effect, because {reason}.")
        return None
    if setting:
        return StaticStep(model, dtype, budget, AtAnyCost())
    arithmetic = Arithmetic(model, dtype)
    return StaticStep(model, dtype, budget, WhenItPays(arithmetic.seconds, arithmetic.wait))


def unsupported_by_run(args: TrainingArguments) -> str | None:
    if args.world_size > 1:
        return "the run has several processes"
    for name in _CONFLICTING_ARGUMENTS:
        if getattr(args, name, None):
            return f"training.arguments.{name} is set"
    if any(word in args.optim for word in _HOOKED_OPTIMISERS):
        return "the optimiser steps during the backward pass"
    return None


def unsupported_by_model(model: Any) -> str | None:
    if not uses_tree_attention(model):
        return "the model cannot take a token tree"
    if getattr(model, "is_quantized", False):
        return "the model is quantised"
    if len({weight.device for weight in model.parameters()}) > 1:
        return "the model is spread over several devices"
    if rotation_depends_on_length(model):
        return "the model's rotary embeddings depend on the length of a pass"
    layers = decoder_layers(model)
    if not layers or model.logit_transform is None:
        return "the model's layers or head are of an unknown kind"
    if any(layer.gradient_checkpointing for layer in layers):
        return "activation checkpointing is on"
    weights = [named for layer in layers for named in layer.named_parameters()]
    # A recurrent layer has a convolution, whose weight has three axes.
    if any("expert" in name or weight.ndim > 2 for name, weight in weights):
        return "the model has experts or recurrent layers"
    if has_trainable_tokens(model):  # peft copies their ids from the host in every pass.
        return "the adapter trains the embeddings of single tokens"
    if any(map(_has_dropout, model.get_decoder().modules())):
        return "with dropout, no two passes can be compared"
    return None


def _has_dropout(module: nn.Module) -> bool:
    rate = module.p if isinstance(module, nn.Dropout) else getattr(module, "attention_dropout", 0)
    return isinstance(rate, float) and rate > 0
