"""Gemma 3."""

from collections.abc import Iterator

import gguf
import torch

from trunktune.export.gguf.architecture import every_nth_layer, layers_of_type
from trunktune.export.gguf.families.gemma import Gemma

_LAYERS_OF_27B = 62


class Gemma3(Gemma):
    family = gguf.MODEL_ARCH.GEMMA3
    fixed_settings = {**Gemma.fixed_settings, "attn_logit_softcapping": None}
    rope_types = ("default", "linear")

    def obstacles(self, max_length: int) -> Iterator[str]:
        yield from super().obstacles(max_length)
        config = self.config
        if layers_of_type(config, "full_attention") != every_nth_layer(config, 6):
            yield "llama.cpp has full attention in every sixth layer, unlike its layer_types"
        # A file does not hold the attention's scale. llama.cpp knows it for each published size.
        is_27b = config.num_hidden_layers == _LAYERS_OF_27B
        assumed = config.hidden_size // config.num_attention_heads if is_27b else self.head_size
        if config.query_pre_attn_scalar != assumed:
            yield (
                f"its query_pre_attn_scalar is {config.query_pre_attn_scalar}, and llama.cpp "
                f"assumes {assumed}"
            )

    def convert(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        """transformers adds one to each norm's weights as it runs, and llama.cpp does not."""
        return tensor.float() + 1 if key.endswith("norm.weight") else tensor
