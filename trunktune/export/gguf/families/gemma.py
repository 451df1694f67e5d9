"""What Gemma 3 and Gemma 4 have in common: sliding layers with rotary settings of their own."""

from collections.abc import Iterator, Mapping
from typing import Any

import gguf

from trunktune.export.gguf.architecture import Architecture


class Gemma(Architecture):
    fixed_settings = {
        "hidden_activation": "gelu_pytorch_tanh",
        "attention_bias": False,
    }

    @property
    def ignored_window(self) -> None:
        return None

    @property
    def rope(self) -> Mapping[str, Any]:
        return dict(self.config.rope_parameters["full_attention"])

    def obstacles(self, max_length: int) -> Iterator[str]:
        yield from super().obstacles(max_length)
        if self._sliding_rope["rope_type"] != "default":
            yield f"llama.cpp has no rotary scaling in sliding layers, unlike {self._sliding_rope}"
        # "vision" only concerns the tokens of images.
        if self.config.use_bidirectional_attention not in (None, False, "vision"):
            yield "it has use_bidirectional_attention, and llama.cpp would only attend backwards"

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        writer.add_sliding_window(self.config.sliding_window)
        writer.add_rope_freq_base_swa(self._sliding_rope["rope_theta"])
        writer.add_final_logit_softcapping(self.config.final_logit_softcapping or 0.0)

    @property
    def _sliding_rope(self) -> Mapping[str, Any]:
        return dict(self.config.rope_parameters["sliding_attention"])
