"""Qwen3.5, which has gated delta layers between its attention layers."""

from collections.abc import Iterator

import gguf
import torch

from trunktune.export.gguf.architecture import Architecture, every_nth_layer, layers_of_type

_ONE_BLOCK_PER_VALUE_HEAD = ("in_proj_z", "in_proj_a", "in_proj_b", "dt_bias")


class Qwen35(Architecture):
    family = gguf.MODEL_ARCH.QWEN35
    fixed_settings = {"hidden_act": "silu", "attention_bias": False}
    rope_types = ("default",)
    key_endings = {"dt_bias": "dt_proj.bias"}

    @property
    def rotary_size(self) -> int:
        return int(self.head_size * self.rope.get("partial_rotary_factor", 1.0))

    def obstacles(self, max_length: int) -> Iterator[str]:
        yield from super().obstacles(max_length)
        config = self.config
        if layers_of_type(config, "full_attention") != every_nth_layer(config, self._interval):
            yield "llama.cpp needs full attention at even intervals, unlike its layer_types"
        if config.linear_key_head_dim != config.linear_value_head_dim:
            yield "llama.cpp needs its linear_key_head_dim and linear_value_head_dim to be equal"

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        config = self.config
        writer.add_full_attention_interval(self._interval)
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(self._value_size)
        # The frequencies go in turn to time, height and width, which are all the same for text.
        frequencies = range(self.rotary_size // 2)
        writer.add_rope_dimension_sections([*(len(frequencies[axis::3]) for axis in range(3)), 0])

    def convert(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        if ".linear_attn." not in key:
            # transformers adds one to these norms' weights as it runs, and llama.cpp does not.
            return tensor.float() + 1 if key.endswith("norm.weight") else tensor
        name = key.partition(".linear_attn.")[2].removesuffix(".weight")
        if name == "A_log":
            return self._reorder_value_heads(-tensor.float().exp())
        if name in _ONE_BLOCK_PER_VALUE_HEAD:
            return self._reorder_value_heads(tensor)
        if name == "out_proj":
            return self._reorder_value_heads(tensor.T).T
        if name in ("in_proj_qkv", "conv1d"):
            queries_and_keys, values = tensor.flatten(1).tensor_split([-self._value_size])
            return torch.cat([queries_and_keys, self._reorder_value_heads(values)])
        return tensor

    def _reorder_value_heads(self, rows: torch.Tensor) -> torch.Tensor:
        """transformers gives a key head adjacent value heads. llama.cpp deals them out in turn."""
        key_heads = self.config.linear_num_key_heads
        heads = rows.unflatten(0, (key_heads, self.config.linear_num_value_heads // key_heads, -1))
        return heads.transpose(0, 1).flatten(0, 2)

    @property
    def _value_size(self) -> int:
        return int(self.config.linear_num_value_heads * self.config.linear_value_head_dim)

    @property
    def _interval(self) -> int:
        return [*self.config.layer_types, "full_attention"].index("full_attention") + 1
