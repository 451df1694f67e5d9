"""A tuned model as it is stored: everything needed to prompt it as it was trained."""

from dataclasses import dataclass
from pathlib import Path

from trunktune.config import BaseModelConfig, EncodingConfig, PatternConfig
from trunktune.folders import Folder
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN


def is_adapter(weights: Path) -> bool:
    return (weights / "adapter_config.json").exists()


def with_weights(base: BaseModelConfig, whole_model: Path) -> BaseModelConfig:
    return base.model_copy(update={"id": str(whole_model), "revision": None})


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
    """`weights/` holds an adapter or a whole model, `tokenizer/` the tokenizer and its template.

    An adapter that was trained on top of a whole stored model has that model in `base/`.
    """

    @property
    def tokenizer_folder(self) -> Path:
        return self.path / "tokenizer"

    @property
    def own_base(self) -> Path | None:
        return self.path / "base" if (self.path / "base").is_dir() else None

    def base(self, given: BaseModelConfig) -> BaseModelConfig:
        """What its adapter is put on."""
        return with_weights(given, self.own_base) if self.own_base else given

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
            self.base(BaseModelConfig(**base)),
            ChatTokenizer(self.tokenizer_folder),
            EncodingConfig(**self.facts["encoding"]),
            self.facts["escapes"],
            self.patterns,
            self.weights,
        )


def base_contender(
    base: BaseModelConfig,
    start: TunedModel | None,
    tokenizer: ChatTokenizer,
    encoding: EncodingConfig,
    escapes: bool,
) -> Contender:
    """What a run starts from, prompted as the run's own model is."""
    if start is None:
        return Contender(base, tokenizer, encoding, escapes)
    return Contender(start.base(base), tokenizer, encoding, escapes, weights=start.weights)
