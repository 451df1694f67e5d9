"""Phi-3, which includes Phi-3.5 and Phi-4."""

from collections.abc import Iterator

import gguf
import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from trunktune.export.gguf.architecture import Architecture


class Phi3(Architecture):
    """With longrope, the file is the model as it reads texts up to its original length.

    transformers changes to the long factors when a text outgrows that length, and llama.cpp would
    use them for every text once the server's context does. So only the short ones are written.
    """

    family = gguf.MODEL_ARCH.PHI3
    rope_types = ("default", "longrope")

    @property
    def context_length(self) -> int:
        return min(super().context_length, self._short_length or super().context_length)

    @property
    def rotary_size(self) -> int:
        return int(self.head_size * self.rope.get("partial_rotary_factor", 1.0))

    def obstacles(self, max_length: int) -> Iterator[str]:
        yield from super().obstacles(max_length)
        if self._short_length and self._short_length < max_length:
            yield (
                f"its longrope changes after {self._short_length} tokens, fewer than "
                "prompt.max_length, and llama.cpp cannot change it by a text's length"
            )

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        if self._short_length:
            _, attention_factor = ROPE_INIT_FUNCTIONS["longrope"](self.config)
            writer.add_rope_scaling_attn_factors(attention_factor)
            writer.add_rope_scaling_orig_ctx_len(self._short_length)

    def rope_divisors(self) -> dict[gguf.MODEL_TENSOR, torch.Tensor]:
        if not self._short_length:
            return {}
        names = (gguf.MODEL_TENSOR.ROPE_FACTORS_SHORT, gguf.MODEL_TENSOR.ROPE_FACTORS_LONG)
        return dict.fromkeys(names, torch.tensor(self.rope["short_factor"]))

    @property
    def _short_length(self) -> int | None:
        is_longrope = self.rope["rope_type"] == "longrope"
        return self.rope["original_max_position_embeddings"] if is_longrope else None
