"""Decide which devices hold a model's weights, and in which dtype."""

from typing import Any

import torch
from torch import nn

from trunktune.config import BaseModelConfig
from trunktune.errors import UserError
from trunktune.models.hardware import choose_device, choose_dtype
from trunktune.models.model_class import load_config, model_without_weights

Placement = dict[str, Any]
"""The options of `from_pretrained` that say where the weights go."""

MAX_SHARE_OF_ONE_GPU = 0.7  # Generation needs the rest.
MAX_SHARE_OF_ALL_GPUS = 0.9
_BYTES_PER_QUANTIZED_WEIGHT = {"4bit": 0.6, "8bit": 1.1}


def dtype_for(base: BaseModelConfig) -> torch.dtype:
    """Return the dtype that suits both the hardware and this model."""
    dtype = choose_dtype(base.precision, choose_device(base.device))
    if dtype != torch.float16 or not load_config(base).model_type.startswith("gemma"):
        return dtype
    if base.precision == "auto":
        return torch.float32
    raise UserError("Gemma's activations overflow in float16. Set base_model.precision to auto.")


def on_one_device(base: BaseModelConfig) -> Placement:
    return {"device_map": {"": choose_device(base.device)}}


def choose_placement(base: BaseModelConfig, dtype: torch.dtype) -> Placement:
    """Put the model on one device if it fits there, or else spread its layers over all GPUs."""
    if choose_device(base.device).type != "cuda" or torch.cuda.device_count() < 2:
        return on_one_device(base)
    size = weight_bytes(base, dtype)
    free = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count())}
    if size <= MAX_SHARE_OF_ONE_GPU * (free[0] + torch.cuda.memory_reserved(0)):
        return on_one_device(base)
    total_free = sum(free.values())
    if size > MAX_SHARE_OF_ALL_GPUS * total_free:
        raise UserError(
            f"The weights of {base.id} take {size / 1e9:.1f} GB, and the GPUs have "
            f"{total_free / 1e9:.1f} GB free. Give this step more GPUs."
        )
    return {"device_map": "balanced", "max_memory": free}


def weight_bytes(base: BaseModelConfig, dtype: torch.dtype) -> float:
    """Estimate the size of the weights in memory, without loading them."""
    skeleton = model_without_weights(base)
    full_size = skeleton.num_parameters() * dtype.itemsize
    if not base.quantization:
        return full_size
    # bitsandbytes does not quantise the embeddings, the head or fused experts.
    head = skeleton.get_output_embeddings()
    quantized_count = sum(
        layer.weight.numel()
        for layer in skeleton.modules()
        if isinstance(layer, nn.Linear) and layer is not head
    )
    saved_per_weight = dtype.itemsize - _BYTES_PER_QUANTIZED_WEIGHT[base.quantization]
    return full_size - quantized_count * saved_per_weight
