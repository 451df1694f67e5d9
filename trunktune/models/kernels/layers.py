"""Fuse the decoder layers of Llama-like models on a CPU. Others run as transformers wrote them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from trunktune.models.kernels.elementwise import RmsNorm, RotaryEmbedding, SwiGlu
from trunktune.models.kernels.joined import JoinedLinear, is_frozen_linear
from trunktune.models.kernels.products import gains_from_prepacking
from trunktune.models.memory_budget import Memory
from trunktune.tree.attention import tree_attention, uses_tree_attention

FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3")
MLP_CHUNK_ROWS = 512
"""Without gradients, the MLP takes this many rows at a time, so they stay in the CPU's cache."""

# How each submodule's class name ends. The empty path is the layer itself.
_CLASS_SUFFIXES = {
    "": "DecoderLayer",
    "self_attn": "Attention",
    "mlp": "MLP",
    "input_layernorm": "RMSNorm",
    "post_attention_layernorm": "RMSNorm",
}


def fuse_layers(model: Any, is_generating: bool = False) -> int:
    """Fuse every decoder layer that can be fused, and return their number.

    Call this last: afterwards the model must not be moved, merged or saved whole.
    """
    if model.device.type != "cpu" or not uses_tree_attention(model):
        return 0
    layers = [module for module in model.modules() if _can_fuse(module)]
    is_faster = gains_from_prepacking(model.dtype, is_generating)
    prepack = is_faster and Memory(model).has_room_for_copies(2)
    for layer in layers:
        layer.forward = _FusedLayer(layer, prepack)
    if prepack and layers and is_frozen_linear(head := model.get_output_embeddings()):
        head.forward = partial(_run_head, JoinedLinear(head, prepack=True))
    return len(layers)


def _run_head(head: JoinedLinear, states: Tensor) -> Tensor:
    return head(states.flatten(0, -2)).unflatten(0, states.shape[:-1])


def _can_fuse(layer: Any) -> bool:
    """Accept only transformers' own classes, which rules out remote code and peft's wrappers."""
    family = type(layer).__name__.removesuffix("DecoderLayer")
    if family not in FAMILIES:
        return False
    for path, suffix in _CLASS_SUFFIXES.items():
        module_class = type(layer.get_submodule(path))
        is_from_transformers = module_class.__module__.startswith("transformers.")
        if not is_from_transformers or module_class.__name__ != family + suffix:
            return False
    return layer.self_attn.config.hidden_act == "silu"


class _FusedLayer:
    """Replaces a decoder layer's `forward` for token trees. Other inputs take the original."""

    def __init__(self, layer: Any, prepack: bool) -> None:
        attention = layer.self_attn
        config = attention.config
        self.layer = layer
        self.attention = attention
        join = partial(JoinedLinear, prepack=prepack)
        self.qkv_proj = join(attention.q_proj, attention.k_proj, attention.v_proj)
        self.gate_and_up_proj = join(layer.mlp.gate_proj, layer.mlp.up_proj)
        self.o_proj = join(attention.o_proj)
        self.down_proj = join(layer.mlp.down_proj)
        key_heads = config.num_key_value_heads
        self.head_counts = [config.num_attention_heads, key_heads, key_heads]
        is_mistral = type(layer).__name__.startswith("Mistral")
        self.sliding_window = getattr(config if is_mistral else attention, "sliding_window", None)

    def __call__(self, hidden_states: Tensor, **options: Any) -> Tensor:
        layer = self.layer
        if "tree_layout" not in options:
            return type(layer).forward(layer, hidden_states, **options)
        rows = hidden_states.flatten(0, 1)
        attended = self._attend(
            _normalize(rows, layer.input_layernorm), len(hidden_states), options
        )
        rows = rows + self.o_proj(attended)
        if torch.is_grad_enabled() or len(rows) <= MLP_CHUNK_ROWS:
            rows = self._feed_forward(rows)
        else:
            rows = torch.cat([self._feed_forward(chunk) for chunk in rows.split(MLP_CHUNK_ROWS)])
        return rows.view(hidden_states.shape)

    def _feed_forward(self, rows: Tensor) -> Tensor:
        gate_and_up = self.gate_and_up_proj(_normalize(rows, self.layer.post_attention_layernorm))
        return rows + self.down_proj(SwiGlu.apply(gate_and_up))

    def _attend(self, rows: Tensor, batch_size: int, options: dict[str, Any]) -> Tensor:
        attention = self.attention
        head_size = attention.head_dim
        heads = self.qkv_proj(rows).unflatten(1, (-1, head_size))
        query, key, value = heads.split(self.head_counts, 1)
        if hasattr(attention, "q_norm"):
            query = attention.q_norm(query)
            key = attention.k_norm(key)

        cos, sin = options["position_embeddings"]
        cos = cos.reshape(-1, 1, head_size).to(query.dtype)
        sin = sin.reshape(-1, 1, head_size).to(query.dtype)[..., : head_size // 2]
        query = RotaryEmbedding.apply(query, cos, sin)
        key = RotaryEmbedding.apply(key, cos, sin)

        def heads_first(states: Tensor) -> Tensor:
            return states.unflatten(0, (batch_size, -1)).transpose(1, 2)

        outputs, _ = tree_attention(
            attention,
            heads_first(query),
            heads_first(key),
            heads_first(value),
            None,
            tree_layout=options["tree_layout"],
            scaling=attention.scaling,
            sliding_window=self.sliding_window,
            dropout=attention.attention_dropout if attention.training else 0.0,
        )
        return outputs.reshape(len(rows), -1)


def _normalize(rows: Tensor, norm: Any) -> Tensor:
    return RmsNorm.apply(rows, norm.weight, norm.variance_epsilon)
