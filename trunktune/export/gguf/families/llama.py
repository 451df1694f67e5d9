"""Llama, which includes Mistral and SmolLM2, and its variant SmolLM3."""

from collections.abc import Iterator

import gguf
import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from trunktune.export.gguf.architecture import Architecture, every_nth_layer


class Llama(Architecture):
    family = gguf.MODEL_ARCH.LLAMA
    rope_types = (*Architecture.rope_types, "llama3")

    def convert(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        """llama.cpp rotates adjacent dimensions, where transformers pairs a head's two halves."""
        if key.split(".")[-2] not in ("q_proj", "k_proj"):
            return tensor
        halves = tensor.unflatten(0, (-1, 2, self.head_size // 2))
        return halves.transpose(1, 2).flatten(0, 2)

    def rope_divisors(self) -> dict[gguf.MODEL_TENSOR, torch.Tensor]:
        if self.rope["rope_type"] != "llama3":
            return {}
        unscaled = self.rope["rope_theta"] ** -(torch.arange(0, self.head_size, 2) / self.head_size)
        scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](self.config)
        return {gguf.MODEL_TENSOR.ROPE_FREQS: unscaled / scaled}


class SmolLM3(Llama):
    family = gguf.MODEL_ARCH.SMOLLM3
    rope_types = Architecture.rope_types

    def obstacles(self, max_length: int) -> Iterator[str]:
        yield from super().obstacles(max_length)
        # Despite its name, this list is 1 for each layer that has rotary embeddings.
        has_rope = self.config.no_rope_layers[: self.config.num_hidden_layers]
        if [not flag for flag in has_rope] != every_nth_layer(self.config, 4):
            yield (
                "llama.cpp leaves out the rotary embedding in every fourth layer, and the "
                "model's no_rope_layers has another pattern"
            )
