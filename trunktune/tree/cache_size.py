"""Work out from a model's config what generation holds for each token, and for each row."""

import math
from typing import Any

from transformers import PreTrainedModel


def layer_configs(model: PreTrainedModel) -> list[tuple[str, Any]]:
    """Return each layer's type and config. In Gemma 4, the head size differs by layer."""
    config = model.config.get_text_config()
    count = config.num_hidden_layers
    types = getattr(config, "layer_types", None) or ["full_attention"] * count
    configs = config.per_layer_config if getattr(config, "is_heterogeneous", False) else None
    return [(kind, configs[index] if configs else config) for index, kind in enumerate(types)]


def bytes_per_cached_token(model: PreTrainedModel) -> int:
    """Return the size of a token's keys and values. Without attention, its id is all there is.

    A layer with a state of unknown size, such as Mamba's, is counted as one with attention.
    """
    layers = layer_configs(model)
    sizes = [_key_size(config) for kind, config in layers if not _state_bytes(kind, config, 1)]
    return 2 * sum(sizes) * model.dtype.itemsize or 8


def state_tokens(model: PreTrainedModel) -> int:
    """Return how many cached tokens take as much memory as one row's recurrent states."""
    layers = layer_configs(model)
    state_bytes = sum(_state_bytes(kind, config, model.dtype.itemsize) for kind, config in layers)
    return math.ceil(state_bytes / bytes_per_cached_token(model))


def delta_rule_width(config: Any) -> int:
    """Return the joined size of a gated delta layer's queries, keys and values, or else 0."""
    if not hasattr(config, "linear_num_value_heads"):
        return 0
    key_size = config.linear_num_key_heads * config.linear_key_head_dim
    return 2 * key_size + config.linear_num_value_heads * config.linear_value_head_dim


def _key_size(config: Any) -> int:
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return head_size * (getattr(config, "num_key_value_heads", None) or heads)


def _state_bytes(kind: str, config: Any, itemsize: int) -> int:
    if kind == "conv":
        return (getattr(config, "conv_L_cache", 1) - 1) * config.hidden_size * itemsize
    if kind == "linear_attention" and (width := delta_rule_width(config)):
        head_state = config.linear_key_head_dim * config.linear_value_head_dim
        float32_bytes = 4 * config.linear_num_value_heads * head_state
        return float32_bytes + (config.linear_conv_kernel_dim - 1) * width * itemsize
    return 0
