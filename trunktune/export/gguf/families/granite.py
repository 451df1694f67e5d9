"""Granite, which is Llama with four multipliers."""

from collections.abc import Iterator

import gguf
import torch

from trunktune.export.gguf.architecture import Architecture
from trunktune.export.gguf.families.llama import Llama


class Granite(Llama):
    family = gguf.MODEL_ARCH.GRANITE
    rope_types = Architecture.rope_types

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        writer.add_attention_scale(self.config.attention_multiplier)
        writer.add_embedding_scale(self.config.embedding_multiplier)
        writer.add_residual_scale(self.config.residual_multiplier)
        writer.add_logit_scale(self.config.logits_scaling)


class Granite4(Granite):
    """The sizes of Granite 4.0 that have neither Mamba layers nor experts."""

    fixed_settings = {"hidden_act": "silu", "position_embedding_type": "rope"}
    key_endings = {"shared_mlp.output_linear.weight": "mlp.down_proj.weight"}

    @property
    def feed_forward_size(self) -> int:
        return int(self.config.shared_intermediate_size)

    def obstacles(self, max_length: int) -> Iterator[str]:
        if self.config.num_local_experts or set(self.config.layer_types) != {"full_attention"}:
            yield "it has Mamba layers or experts, and only Granite without them is supported"
        yield from super().obstacles(max_length)

    def split(self, key: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        layer, is_fused, _ = key.partition(".shared_mlp.input_linear.")
        if not is_fused:
            return {key: tensor}
        gate, up = tensor.chunk(2)
        return {f"{layer}.mlp.gate_proj.weight": gate, f"{layer}.mlp.up_proj.weight": up}
