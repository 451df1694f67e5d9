"""Load a base model or a tuned one: for training, for inference, or merged for export."""

import gc
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import BitsAndBytesConfig, PreTrainedModel
from transformers.utils.logging import set_tqdm_hook

from trunktune.config import BaseModelConfig
from trunktune.errors import UserError
from trunktune.models.adapter_kinds import adapter_settings, rewrites_base
from trunktune.models.adapters import is_quantized, load_adapter
from trunktune.models.hardware import (
    adapt_threads,
    choose_device,
    limit_threads,
    runnable_precision,
)
from trunktune.models.kernels.layers import fuse_layers
from trunktune.models.kernels.products import speed_up_linear_layers
from trunktune.models.merging import merge_adapter, unmergeable_reason
from trunktune.models.model_class import auto_class_for, load_config
from trunktune.models.placement import Placement, choose_placement, dtype_for
from trunktune.models.stored import TunedModel, is_adapter, with_weights
from trunktune.models.strict_loading import load_complete
from trunktune.runtime.private.bitsandbytes_internals import forbid_repacking, set_compute_dtype
from trunktune.runtime.process import keep_freed_memory, release_freed_memory
from trunktune.tree.cuda_graph import is_capturing
from trunktune.tree.probe import enable_trees


def hide_loading_bars() -> None:
    """Hide transformers' progress bars. The Hub's bars for downloads stay."""
    set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **(kwargs | {"disable": True})))


def load_base(
    config: BaseModelConfig,
    dtype: torch.dtype | None = None,
    kind: Any = None,
    placement: Placement | None = None,
) -> PreTrainedModel:
    """Load the base model. `kind` is its class, by default the one that runs it on text."""
    dtype = dtype or dtype_for(config)
    options: dict[str, Any] = {"revision": config.revision}
    if config.quantization:
        settings = quantization_settings(config.quantization, str(dtype).removeprefix("torch."))
        options["quantization_config"] = BitsAndBytesConfig(**settings)
    hide_loading_bars()
    gc.collect()  # Models hold reference cycles, so the previous one may still be in memory.
    release_freed_memory()  # Weights are mapped from their file, and cannot reuse the freed heap.
    options |= placement or choose_placement(config, dtype)
    model = load_complete(
        kind or auto_class_for(load_config(config)),
        "base_model.id",
        config.id,
        dtype=dtype,
        trust_remote_code=config.trust_remote_code,
        **options,
    )
    forbid_repacking(model)
    set_compute_dtype(model, dtype)
    if choose_device(config.device).type == "cpu":
        limit_threads()
        adapt_threads(model)
        speed_up_linear_layers(model)
        keep_freed_memory()
    return model


def load_unmerged(
    config: BaseModelConfig, weights: Path | None, placement: Placement | None = None
) -> Any:
    """Load the model as it was trained, with any adapter unmerged. No `weights` means the base."""
    if weights is None:
        return load_base(config, placement=placement)
    config = _verified_base(config, weights)
    if not is_adapter(weights):
        return load_base(with_weights(config, weights), placement=placement)
    return load_adapter(load_base(config, placement=placement), weights)


def load_tuned(
    config: BaseModelConfig,
    weights: Path | None,
    dequantize: bool = False,
    placement: Placement | None = None,
) -> Any:
    """Load the model as it is evaluated: merged, wherever merging gives the same model.

    With `dequantize`, the adapter is always merged, or else refused.
    """
    if weights is None or not is_adapter(weights):
        return load_unmerged(config, weights, placement)

    model = load_base(_verified_base(config, weights), placement=placement)
    if is_quantized(model) and dequantize:
        # The adapter learnt to correct the quantised weights. Merging it into the original ones,
        # or rounding the sum to four bits again, would give another model.
        model = model.dequantize(model.dtype)
    adapted = load_adapter(model, weights)
    reason = unmergeable_reason(adapted)
    if reason and dequantize:
        raise UserError(f"This adapter cannot be merged: {reason}. Export it with --adapter-only.")
    if reason or is_quantized(model):
        return adapted
    return merge_adapter(adapted)


def load_for_inference(config: BaseModelConfig, weights: Path | None) -> PreTrainedModel:
    """Load the tuned model frozen, with token trees and fused layers wherever they work."""
    model = load_tuned(config, weights).eval().requires_grad_(False)
    enable_trees(model)
    fuse_layers(model, is_generating=True)
    embeddings = model.get_input_embeddings()
    embeddings.register_forward_pre_hook(partial(_check_token_ids, len(embeddings.weight)))
    return model


def quantization_settings(quantization: str, precision: str) -> dict[str, Any]:
    """Return the arguments of `BitsAndBytesConfig` for `4bit` or `8bit`."""
    if quantization == "8bit":
        return {"load_in_8bit": True}
    return {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": True,
        "bnb_4bit_compute_dtype": precision,
    }


def _check_token_ids(vocabulary_size: int, _module: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    """Refuse an id that has no embedding. A tokenizer may have more tokens than its model."""
    if not inputs or is_capturing(inputs[0]):  # A graph reads only tokens that the model wrote.
        return
    if (highest := int(inputs[0].max())) >= vocabulary_size:
        raise UserError(
            f"A prompt holds the token with the id {highest}, but the model's embeddings end at "
            f"{vocabulary_size - 1}. That token was added to the tokenizer alone, so remove it "
            "from the data."
        )


def _verified_base(config: BaseModelConfig, weights: Path) -> BaseModelConfig:
    """Check stored weights and their base against the manifest, and return the base to load."""
    if not TunedModel.is_in(weights.parent):
        return config
    stored = TunedModel(weights.parent)
    stored.check_files()
    stored.check_base(config.id)
    if is_adapter(weights) and not stored.is_foreign and rewrites_base(adapter_settings(weights)):
        # What such an adapter takes from the base depends on how the base's weights are rounded.
        precision = runnable_precision(stored.manifest.history.precision, config.device)
        return config.model_copy(update={"precision": precision})
    return config
