"""The model families that can become a GGUF file. Each is one file here, and a line below."""

from typing import Any

from trunktune.export.gguf.architecture import Architecture, UnsupportedModelError
from trunktune.export.gguf.families.gemma3 import Gemma3
from trunktune.export.gguf.families.gemma4 import Gemma4
from trunktune.export.gguf.families.granite import Granite, Granite4
from trunktune.export.gguf.families.lfm2 import Lfm2
from trunktune.export.gguf.families.llama import Llama, SmolLM3
from trunktune.export.gguf.families.phi3 import Phi3
from trunktune.export.gguf.families.qwen import Qwen2, Qwen3, Qwen3Moe
from trunktune.export.gguf.families.qwen3_5 import Qwen35

# The keys are transformers' `model_type`. A multimodal checkpoint has another than its text part.
FAMILIES: dict[str, type[Architecture]] = {
    "gemma3": Gemma3,
    "gemma3_text": Gemma3,
    "gemma4": Gemma4,
    "gemma4_text": Gemma4,
    "gemma4_unified": Gemma4,
    "gemma4_unified_text": Gemma4,
    "granite": Granite,
    "granitemoehybrid": Granite4,
    "lfm2": Lfm2,
    "llama": Llama,
    "mistral": Llama,
    "phi3": Phi3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_5": Qwen35,
    "qwen3_5_text": Qwen35,
    "qwen3_moe": Qwen3Moe,
    "smollm3": SmolLM3,
}


def architecture_of(config: Any, max_length: int) -> Architecture:
    """Refuse a model that llama.cpp would compute differently within `max_length` tokens."""
    if config.model_type not in FAMILIES:
        supported = ", ".join(name for name in FAMILIES if not name.endswith("_text"))
        raise UnsupportedModelError(
            f"its family is {config.model_type}, and only {supported} are supported"
        )
    architecture = FAMILIES[config.model_type](config.get_text_config())
    if obstacle := next(architecture.obstacles(max_length), None):
        raise UnsupportedModelError(obstacle)
    return architecture
