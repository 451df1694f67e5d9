"""`training`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from trunktune.config.section import Fraction, Section

_SHARDED_OPTIMISERS = ("adamw_torch_fused", "adamw_torch", "sgd")
_SHARDED_LORA = {
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("rank_pattern", "alpha_pattern", "use_rslora"),
}


class LoraSettings(Section):
    """Further keys go to peft's `LoraConfig`."""

    model_config = ConfigDict(extra="allow")

    r: PositiveInt = 16
    alpha: PositiveFloat = 32
    dropout: Fraction = 0.0


class DpoSettings(Section):
    beta: PositiveFloat = 0.1


class RlhfSettings(Section):
    group_size: Annotated[int, Field(ge=2)] = 4
    kl_penalty: NonNegativeFloat = 0.05
    max_new_tokens: PositiveInt = 128
    unfinished_penalty: NonNegativeFloat = 1.0


class TrainingConfig(Section):
    objective: str = "sft"
    start_from: str | None = None
    max_steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat | None = None
    lora: LoraSettings | None = LoraSettings()
    dpo: DpoSettings = DpoSettings()
    rlhf: RlhfSettings = RlhfSettings()
    validation_steps: PositiveInt | None = None
    validation_records: NonNegativeInt = 128
    keep_best: bool = False
    patience: PositiveInt | None = None
    checkpoint_steps: PositiveInt | None = None
    token_budget: PositiveInt | None = None
    activation_checkpointing: bool | None = None
    processes: PositiveInt | Literal["auto"] = 1
    sharding: Literal["fsdp"] | None = None
    arguments: dict[str, Any] = {}

    def faults_in_sharding(self) -> Iterator[str]:
        if self.processes == 1:
            yield "it needs several processes. Set training.processes to auto."
        for key in (self.lora.model_extra or {}).keys() - _SHARDED_LORA if self.lora else ():
            yield f"it takes plain LoRA only. Remove training.lora.{key}."
        if self.arguments.get("optim", "sgd") not in _SHARDED_OPTIMISERS:
            yield f"training.arguments.optim must be one of {', '.join(_SHARDED_OPTIMISERS)}."

    @property
    def needs_validation(self) -> bool:
        return bool(self.keep_best or self.patience)

    @property
    def needs_known_tokens(self) -> bool:
        """Whether the template may add none to the vocabulary."""
        return bool(self.sharding and self.lora)

    @property
    def has_needs(self) -> bool:
        """Whether some data would not suit these settings."""
        return self.needs_validation or self.needs_known_tokens

    @property
    def has_library_options(self) -> bool:
        """Whether any key goes to transformers or peft under its own name."""
        return bool(self.arguments or (self.lora and self.lora.model_extra))
