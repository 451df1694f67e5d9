"""A tuned model as it is stored: everything needed to prompt it as it was trained."""

from dataclasses import dataclass
from pathlib import Path

from trunktune.config import BaseModelConfig, EncodingConfig, PatternConfig
from trunktune.folders import Folder
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN


@dataclass(frozen=True)
class Contender:
    """A model with its own way of being prompted. Without `weights`, it is the base model."""

    base: BaseModelConfig
    tokenizer: ChatTokenizer
    encoding: EncodingConfig
    escapes: bool
    patterns: PatternConfig | None = None
    weights: Path | None = None


class TunedModel(Folder):
    """`weights/` holds an adapter or a whole model, `tokenizer/` the tokenizer and its template."""

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    @property
    def patterns(self) -> PatternConfig:
        return PatternConfig(**self.facts["patterns"])

    def seen_prompts(self) -> set[str]:
        return set((self.path / SEEN).read_text(encoding="ascii").split())

    def contender(self, precision: str = "auto", device: str = "auto") -> Contender:
        """The model is the stored one; only the hardware is today's."""
        base = self.facts["base_model"] | {"precision": precision, "device": device}
        return Contender(
            BaseModelConfig(**base),
            ChatTokenizer(self.path / "tokenizer"),
            EncodingConfig(**self.facts["encoding"]),
            self.facts["escapes"],
            self.patterns,
            self.weights,
        )
