"""Describe a tiny model of each family, with the traits that its published checkpoints have."""

from dataclasses import dataclass, field

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
MIXED_LAYERS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_IMAGE_POSITIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_interleaved": True}
_GEMMA4 = SHAPE | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 5,
    "global_head_dim": 16,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 30.0,
}
_GEMMA4_UNIFIED = SHAPE | MIXED_LAYERS | {"global_head_dim": 16, "attention_k_eq_v": True}
_GEMMA4_UNIFIED |= {"pad_token_id": 0, "use_bidirectional_attention": "vision"}
_QWEN3_5 = SHAPE | {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": _IMAGE_POSITIONS
    | {"partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}
_QWEN3_5_MOE = _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 16}
_QWEN3_VL = SHAPE | {"rope_parameters": _IMAGE_POSITIONS | {"mrope_section": [2, 1, 1]}}
_GRANITE = SHAPE | {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.25,
    "logits_scaling": 2.0,
}
_GRANITE_4 = _GRANITE | {
    "layer_types": ["attention"] * 2,
    "position_embedding_type": "rope",
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 48,
    "mamba_n_heads": 4,
}
_FALCON_H1 = SHAPE | {
    "mamba_d_ssm": 32,
    "mamba_n_heads": 4,
    "mamba_d_state": 8,
    "mamba_chunk_size": 16,
}
_NEMOTRON_H = {key: value for key, value in SHAPE.items() if key != "num_hidden_layers"} | {
    "layers_block_type": ["linear_attention", "mlp", "full_attention", "moe"],
    "ssm_state_size": 8,
    "mamba_num_heads": 4,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "chunk_size": 16,
    "n_routed_experts": 4,
    "moe_intermediate_size": 16,
    "moe_shared_expert_intermediate_size": 16,
}
_TOWER = {"hidden_size": 16, "intermediate_size": 16}
_VISION = _TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
_QWEN_VISION = _TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
_QWEN_VISION |= {"num_position_embeddings": 16, "patch_size": 4}
_GEMMA4_VISION = _TOWER | {
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "position_embedding_size": 16,
    "use_clipped_linears": True,
}
_GEMMA4_AUDIO = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_GEMMA4_AUDIO |= {"output_proj_dims": 16, "subsampling_conv_channels": [8, 4]}


@dataclass(frozen=True)
class Family:
    """A family's tiny settings, and how its chats are written.

    Attributes:
        text: The settings of the language model.
        template: The name of the chat template that TRL ships for the family, or of a like one.
        stops: The tokens that end an answer.
        wrapper: The other settings of a checkpoint that has towers beside its language model.
    """

    text: dict
    template: str
    stops: tuple[str, ...] = ("<|im_end|>",)
    wrapper: dict = field(default_factory=dict)


_GEMMA3_CHAT = ("gemma3", ("<end_of_turn>",))
_GEMMA4_CHAT = ("gemma4", ("<turn|>", "<|tool_response>"))

# The keys are transformers' model types.
FAMILIES = {
    "llama": Family(SHAPE, "smollm2"),
    "qwen3": Family(SHAPE, "qwen3"),
    "qwen3_moe": Family(SHAPE | _EXPERTS | {"norm_topk_prob": True}, "qwen3"),
    "gemma3_text": Family(SHAPE | MIXED_LAYERS, *_GEMMA3_CHAT),
    "gemma3": Family(
        SHAPE | MIXED_LAYERS,
        *_GEMMA3_CHAT,
        wrapper={"vision_config": _VISION, "mm_tokens_per_image": 4},
    ),
    "gemma4_text": Family(_GEMMA4, *_GEMMA4_CHAT),
    "gemma4": Family(
        _GEMMA4,
        *_GEMMA4_CHAT,
        wrapper={"vision_config": _GEMMA4_VISION, "audio_config": _GEMMA4_AUDIO},
    ),
    "gemma4_unified_text": Family(_GEMMA4_UNIFIED, *_GEMMA4_CHAT),
    "gemma4_unified": Family(
        _GEMMA4_UNIFIED,
        *_GEMMA4_CHAT,
        wrapper={"vision_config": {"mm_embed_dim": 16, "output_proj_dims": 16, "patch_size": 2}},
    ),
    "qwen3_5_text": Family(_QWEN3_5, "qwen3_5_nothink"),
    "qwen3_5": Family(_QWEN3_5, "qwen3_5_nothink", wrapper={"vision_config": _QWEN_VISION}),
    "qwen3_5_moe_text": Family(_QWEN3_5_MOE, "qwen3_5_think"),
    "qwen3_5_moe": Family(_QWEN3_5_MOE, "qwen3_5_think", wrapper={"vision_config": _QWEN_VISION}),
    "lfm2": Family(SHAPE | {"layer_types": ["conv", "full_attention"]}, "lfm2"),
    "gpt_oss": Family(
        SHAPE | MIXED_LAYERS | {"num_local_experts": 4, "num_experts_per_tok": 2},
        "gptoss",
        ("<|return|>", "<|call|>"),
    ),
    "phi3": Family(SHAPE, "phi3", ("<|end|>",)),
    "granite": Family(_GRANITE, "qwen2_5"),
    "granitemoehybrid": Family(_GRANITE_4, "qwen2_5"),
    "falcon_h1": Family(_FALCON_H1, "qwen2_5"),
    "nemotron_h": Family(_NEMOTRON_H, "nemotron_3_nano"),
    "qwen3_vl": Family(
        _QWEN3_VL,
        "qwen3_vl",
        wrapper={"vision_config": _QWEN_VISION | {"deepstack_visual_indexes": [0]}},
    ),
    # Ministral 3.
    "mistral3": Family(
        SHAPE | {"model_type": "ministral3"},
        "mistral_medium_3_5",
        ("</s>",),
        wrapper={"vision_config": _VISION | {"head_dim": 8}},
    ),
    # SmolVLM.
    "idefics3": Family(
        SHAPE | {"model_type": "llama"},
        "smolvlm",
        ("<end_of_utterance>",),
        wrapper={"vision_config": _VISION | {"patch_size": 8}},
    ),
}
