"""Gemma 4, with per-layer embeddings, shared keys and values, or a mixture of experts."""

from collections.abc import Iterator

import gguf
import torch

from trunktune.export.gguf.architecture import layers_of_type
from trunktune.export.gguf.families.gemma import Gemma

_NEVER_TURNS = 1e30


class Gemma4(Gemma):
    family = gguf.MODEL_ARCH.GEMMA4
    rope_types = ("proportional",)
    key_endings = {
        "layer_scalar": "layer_scalar.weight",
        "experts.gate_up_proj": "experts.gate_up_proj.weight",
        "experts.down_proj": "experts.down_proj.weight",
        "router.scale": "router.proj.scale",
        "router.per_expert_scale": "experts.down_proj.scale",
    }

    @property
    def head_size(self) -> int:
        return int(self.config.per_layer_config["full_attention"].head_dim)

    @property
    def key_value_heads(self) -> int | list[int]:
        heads = [layer.num_key_value_heads for layer in self.config.per_layer_config]
        return heads if len(set(heads)) > 1 else heads[0]

    @property
    def feed_forward_size(self) -> int | list[int]:
        config = self.config
        size: int = config.intermediate_size
        if not config.use_double_wide_mlp:
            return size
        return [size] * self._unshared_layers + [2 * size] * int(config.num_kv_shared_layers)

    def obstacles(self, max_length: int) -> Iterator[str]:
        yield from super().obstacles(max_length)
        config = self.config
        if "sliding_attention" not in config.layer_types:
            yield "llama.cpp needs some sliding layers, and its layer_types has none"
        last_unshared = config.layer_types[: self._unshared_layers][-2:]
        if config.num_kv_shared_layers and last_unshared != ["sliding_attention", "full_attention"]:
            yield "its num_kv_shared_layers reuses other layers' keys than llama.cpp would"
        if self._layer_embedding_size and config.vocab_size_per_layer_input != config.vocab_size:
            yield "llama.cpp needs its vocab_size_per_layer_input and vocab_size to be equal"

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        config = self.config
        sliding_head_size = config.per_layer_config["sliding_attention"].head_dim
        writer.add_sliding_window_pattern(layers_of_type(config, "sliding_attention"))
        writer.add_key_length_swa(sliding_head_size)
        writer.add_value_length_swa(sliding_head_size)
        writer.add_rope_dimension_count_swa(sliding_head_size)
        writer.add_shared_kv_layers(config.num_kv_shared_layers)
        writer.add_embedding_length_per_layer_input(self._layer_embedding_size)
        if getattr(config, "enable_moe_block", False):
            writer.add_expert_count(config.num_experts)
            writer.add_expert_used_count(config.top_k_experts)
            writer.add_expert_feed_forward_length(config.moe_intermediate_size)

    def rope_divisors(self) -> dict[gguf.MODEL_TENSOR, torch.Tensor]:
        """Layers with full attention turn only their fastest frequencies."""
        divisors = torch.full([self.head_size // 2], _NEVER_TURNS)
        turning = int(self.rope.get("partial_rotary_factor", 1.0) * self.head_size // 2)
        divisors[:turning] = self.rope.get("factor", 1.0)
        return {gguf.MODEL_TENSOR.ROPE_FREQS: divisors}

    @property
    def _layer_embedding_size(self) -> int:
        return getattr(self.config, "hidden_size_per_layer_input", None) or 0

    @property
    def _unshared_layers(self) -> int:
        return int(self.config.num_hidden_layers - self.config.num_kv_shared_layers)
