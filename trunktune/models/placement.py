"""Where a model's weights go, and in which number type."""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from trunktune.config import BaseModelConfig
from trunktune.errors import UserError
from trunktune.models.hardware import choose_device, choose_dtype

Placement = dict[str, Any]
"""Options of `from_pretrained`."""
MOST_OF_A_GPU = 0.7
"""For weights. Answers need the rest."""
_BYTES: dict[str | None, float] = {"4bit": 0.6, "8bit": 1.1}


def dtype_for(base: BaseModelConfig) -> torch.dtype:
    dtype = choose_dtype(base.precision, choose_device(base.device))
    if dtype != torch.float16 or not _config_of(base).model_type.startswith("gemma"):
        return dtype
    if base.precision == "auto":
        return torch.float32
    raise UserError("Gemma's activations overflow in float16. Set base_model.precision to auto.")


def on_one_device(base: BaseModelConfig) -> Placement:
    return {"device_map": {"": choose_device(base.device)}}


def where_it_fits(base: BaseModelConfig, dtype: torch.dtype) -> Placement:
    """On one device if it can be, and else a few layers on each GPU."""
    if choose_device(base.device).type != "cuda" or torch.cuda.device_count() < 2:
        return on_one_device(base)
    size = weight_bytes(base, dtype)
    free = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count())}
    if size <= MOST_OF_A_GPU * (free[0] + torch.cuda.memory_reserved(0)):
        return on_one_device(base)
    if size > 0.9 * sum(free.values()):
        raise UserError(
            f"The weights of {base.id} take {size / 1e9:.1f} GB, and the GPUs have "
            f"{sum(free.values()) / 1e9:.1f} GB free. Give this step more GPUs."
        )
    return {"device_map": "balanced", "max_memory": free}


def weight_bytes(base: BaseModelConfig, dtype: torch.dtype) -> float:
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(
            _config_of(base), trust_remote_code=base.trust_remote_code
        )
    # bitsandbytes passes by embeddings, the head and fused experts.
    head, size = skeleton.get_output_embeddings(), dtype.itemsize
    layers = (own for own in skeleton.modules() if isinstance(own, nn.Linear) and own is not head)
    saved = sum(own.weight.numel() for own in layers) * (size - _BYTES.get(base.quantization, size))
    return skeleton.num_parameters() * size - saved


def _config_of(base: BaseModelConfig) -> Any:
    try:
        return AutoConfig.from_pretrained(
            base.id, revision=base.revision, trust_remote_code=base.trust_remote_code
        )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"base_model.id: cannot read the config of {base.id}: {cause}") from None
