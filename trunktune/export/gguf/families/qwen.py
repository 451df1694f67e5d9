"""Qwen2, Qwen3, and Qwen3's mixture of experts."""

import gguf
import torch

from trunktune.export.gguf.architecture import Architecture


class Qwen2(Architecture):
    family = gguf.MODEL_ARCH.QWEN2


class Qwen3(Architecture):
    family = gguf.MODEL_ARCH.QWEN3


class Qwen3Moe(Architecture):
    family = gguf.MODEL_ARCH.QWEN3MOE
    fixed_settings = {
        "hidden_act": "silu",
        "attention_bias": False,
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
    }
    key_endings = {"experts.down_proj": "experts.down_proj.weight"}

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super().add_metadata(writer)
        writer.add_expert_count(self.config.num_experts)
        writer.add_expert_used_count(self.config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(self.config.moe_intermediate_size)

    def split(self, key: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        if not key.endswith("experts.gate_up_proj"):
            return {key: tensor}
        experts = key.removesuffix(".gate_up_proj")
        gate, up = tensor.chunk(2, dim=1)
        return {f"{experts}.gate_proj.weight": gate, f"{experts}.up_proj.weight": up}
