"""LFM2, which has short convolutions between its attention layers."""

import gguf
import torch
from transformers.models.lfm2.modeling_lfm2 import Lfm2MLP

from trunktune.export.gguf.architecture import Architecture, layers_of_type


class Lfm2(Architecture):
    family = gguf.MODEL_ARCH.LFM2
    fixed_settings = {"conv_bias": False}

    @property
    def key_value_heads(self) -> list[int]:
        """llama.cpp takes a layer without such heads for a convolution."""
        heads = self.config.num_key_value_heads
        return [
            heads if attends else 0 for attends in layers_of_type(self.config, "full_attention")
        ]

    @property
    def feed_forward_size(self) -> int:
        """The config's size is not the real one, because the layer scales and rounds it."""
        with torch.device("meta"):
            return int(Lfm2MLP(self.config).w1.out_features)

    @property
    def norm_epsilon(self) -> float:
        return float(self.config.norm_eps)

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        writer.add_shortconv_l_cache(self.config.conv_L_cache)

    def convert(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.squeeze(1) if key.endswith("conv.conv.weight") else tensor
