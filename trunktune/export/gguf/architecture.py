"""Describe a model in llama.cpp's terms, or refuse it. Each family changes what differs for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import gguf
import torch

from trunktune.errors import UserError

# Only these YaRN parameters reach the file.
_YARN_KEYS = {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings"}
_MAX_CONTEXT = 2**31


class UnsupportedModelError(UserError):
    """llama.cpp would compute something else than transformers does, for this `reason`."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"This model cannot be written as GGUF: {reason}. Export it without --format, and "
            "serve that folder with vLLM, or convert it with llama.cpp's convert_hf_to_gguf.py."
        )
        self.reason = reason


@dataclass(frozen=True)
class Architecture:
    """The transformers config of a model's text part, as llama.cpp needs to know it."""

    config: Any

    family: ClassVar[gguf.MODEL_ARCH]
    fixed_settings: ClassVar[Mapping[str, Any]] = {"hidden_act": "silu"}
    """The settings that a file cannot hold, with the values that llama.cpp assumes."""
    rope_types: ClassVar[tuple[str, ...]] = ("default", "linear", "yarn")
    key_endings: ClassVar[Mapping[str, str]] = {}
    """New endings for the keys that the `gguf` package's table knows by another name."""

    @property
    def context_length(self) -> int:
        """The longest text on which llama.cpp computes the same as transformers."""
        return int(min(self.config.max_position_embeddings, self.ignored_window or _MAX_CONTEXT))

    @property
    def ignored_window(self) -> int | None:
        """The model's sliding window if llama.cpp does not apply it, so that a text must fit."""
        # In a config without `layer_types`, such as Mistral's, the window applies to every layer.
        layer_types = getattr(self.config, "layer_types", ["sliding_attention"])
        if "sliding_attention" not in layer_types:
            return None
        return getattr(self.config, "sliding_window", None)

    @property
    def head_size(self) -> int:
        config = self.config
        return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads

    @property
    def rotary_size(self) -> int:
        """The number of a head's dimensions that the rotary embedding turns."""
        return self.head_size

    @property
    def key_value_heads(self) -> int | list[int]:
        """One number for all layers, or one for each."""
        return int(self.config.num_key_value_heads)

    @property
    def feed_forward_size(self) -> int | list[int]:
        """One number for all layers, or one for each."""
        return int(self.config.intermediate_size)

    @property
    def norm_epsilon(self) -> float:
        return float(self.config.rms_norm_eps)

    @property
    def rope(self) -> Mapping[str, Any]:
        """The rotary settings of the layers with full attention."""
        return dict(self.config.rope_parameters)

    def obstacles(self, max_length: int) -> Iterator[str]:
        """Yield each reason why llama.cpp would compute differently within `max_length` tokens."""
        for name, assumed in self.fixed_settings.items():
            value = getattr(self.config, name)
            if value != assumed and (value or assumed):
                yield f"its {name} is {value}, and llama.cpp assumes {assumed}"
        rope_type = self.rope["rope_type"]
        has_unknown_keys = rope_type == "yarn" and set(self.rope) - _YARN_KEYS
        if rope_type not in self.rope_types or has_unknown_keys:
            yield f"llama.cpp has no equivalent of its rotary scaling, {self.rope}"
        window = self.ignored_window
        if window and window < max_length - 1:  # A text's last token is predicted, but not read.
            yield (
                f"it attends to only the last {window} tokens, fewer than prompt.max_length, and "
                "llama.cpp would attend to all of them"
            )

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_block_count(config.num_hidden_layers)
        writer.add_context_length(self.context_length)
        writer.add_vocab_size(config.vocab_size)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(self.feed_forward_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(self.key_value_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.norm_epsilon)

        rope = self.rope
        writer.add_rope_dimension_count(self.rotary_size)
        writer.add_rope_freq_base(rope["rope_theta"])
        if rope["rope_type"] in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
            writer.add_rope_scaling_factor(rope["factor"])
        if rope["rope_type"] == "yarn":
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])

    def split(self, key: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return the tensors, by their keys, that llama.cpp wants in place of a stored one."""
        return {key: tensor}

    def convert(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor with the values and the order that llama.cpp expects."""
        return tensor

    def rope_divisors(self) -> dict[gguf.MODEL_TENSOR, torch.Tensor]:
        """Return any tensors that hold the factor by which each rotary frequency is slowed."""
        return {}


def layers_of_type(config: Any, layer_type: str) -> list[bool]:
    return [each == layer_type for each in config.layer_types]


def every_nth_layer(config: Any, interval: int) -> list[bool]:
    return [number % interval == 0 for number in range(1, config.num_hidden_layers + 1)]
