"""Decide whether vLLM can serve an adapter, and with which setting."""

from pathlib import Path

from safetensors import safe_open

from trunktune.models.adapter_kinds import adapter_settings

MAX_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""vLLM's `--max-lora-rank` takes only these values."""

# vLLM refuses an adapter that has any of these of peft's settings, or serves it without them.
_UNSUPPORTED_SETTINGS = {
    "use_dora": "DoRA",
    "trainable_token_indices": "trained token embeddings",
    "modules_to_save": "fully trained modules",
    "lora_bias": "trained biases",
    "rank_pattern": "ranks that differ by layer",
    "alpha_pattern": "scales that differ by layer",
}
_LOW_RANK_MATRICES = (".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B")


def max_lora_rank(adapter: Path) -> int | None:
    """Return the smallest value of `--max-lora-rank` that holds the adapter, if there is one."""
    rank = adapter_settings(adapter)["r"]
    return next((limit for limit in MAX_LORA_RANKS if rank <= limit), None)


def unsupported_feature(adapter: Path) -> str | None:
    """Name what the adapter has that vLLM cannot serve, or return None if it is plain LoRA."""
    settings = adapter_settings(adapter)
    for key, feature in _UNSUPPORTED_SETTINGS.items():
        if settings.get(key):
            return feature
    if max_lora_rank(adapter) is None:
        return f"a rank above {MAX_LORA_RANKS[-1]}"
    with safe_open(adapter / "adapter_model.safetensors", "pt") as weights:
        names = weights.keys()
    if not all(name.endswith(_LOW_RANK_MATRICES) for name in names):
        return "weights beside LoRA's two matrices"
    return None
