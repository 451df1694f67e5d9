"""Wrap the private parts of peft that trunktune relies on: its layers and its loading warnings."""

import copy
import re
import warnings
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel
from peft.tuners.lora import Linear, LoraLayer
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import AuxiliaryTrainingWrapper
from peft.utils.transformers_weight_conversion import (
    convert_peft_config_for_transformers,
    get_model_conversion_mapping,
)
from torch import Tensor, nn


def is_plain_lora(layer: Any) -> bool:
    """Return whether this is LoRA without dropout, a bias, a variant like DoRA, or quantisation."""
    return (
        type(layer) is Linear
        and type(layer.base_layer) is nn.Linear
        and not layer.lora_variant
        and not any(layer.lora_bias.values())
        and all(isinstance(dropout, nn.Identity) for dropout in layer.lora_dropout.values())
    )


def active_factors(layer: Linear) -> tuple[Tensor, Tensor, float] | None:
    """Return LoRA's A, B and scale, or None while the adapter is disabled or merged."""
    if layer.disable_adapters or layer.merged:
        return None
    (name,) = layer.active_adapters
    return layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]


def adapted_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Return the base layers that LoRA wraps, under the names that they had without it."""
    return {
        name: layer.get_base_layer()
        for name, layer in model.named_modules()
        if isinstance(layer, LoraLayer)
    }


def merge_targets(model: nn.Module) -> list[nn.Module]:
    """Return the base layers whose weights a merge changes, including trainable tokens."""
    return [layer.get_base_layer() for layer in _tuner_layers(model)]


def has_trainable_tokens(model: nn.Module) -> bool:
    return any(isinstance(layer, TrainableTokensLayer) for layer in model.modules())


def has_stacked_wrappers(model: nn.Module) -> bool:
    """Return whether peft has put an adapter layer on top of one for trainable tokens.

    It builds such a model without complaint, and then fails in a forward pass or a merge.
    """
    return any(
        isinstance(layer.base_layer, AuxiliaryTrainingWrapper) for layer in _tuner_layers(model)
    )


def _tuner_layers(model: nn.Module) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, BaseTunerLayer)]


def with_fused_experts(model: nn.Module, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the LoRA settings as peft reads them: experts' old module names become parameters."""
    if not isinstance(settings.get("target_modules"), list):
        return settings
    config = LoraConfig(**copy.deepcopy(settings))
    convert_peft_config_for_transformers(config, model, get_model_conversion_mapping(model))
    keys = ("target_modules", "target_parameters")
    return settings | {key: sorted(getattr(config, key) or []) for key in keys}


def load_reporting_keys(
    model: nn.Module, adapter: Path, trainable: bool
) -> tuple[PeftModel, list[str], list[str]]:
    """Load an adapter, and return the model, the missing keys and the unexpected keys.

    peft reports those keys only in the text of a warning.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        adapted = PeftModel.from_pretrained(model, adapter, is_trainable=trainable)
    messages = " ".join(str(warning.message) for warning in caught)

    def reported_keys(kind: str) -> list[str]:
        listed = re.search(rf"{kind} adapter keys: \[(.*?)\]", messages)
        return re.findall("'(.*?)'", listed[1]) if listed else []

    return adapted, reported_keys("missing"), reported_keys("unexpected")
