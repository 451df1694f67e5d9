"""Granite, which is Llama with four multipliers."""

import gguf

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
