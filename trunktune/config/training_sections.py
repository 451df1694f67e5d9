"""The sections that say what is trained: `base_model`, `data`, `prompt`, `answers`, `training`."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from trunktune.config.section import Fraction, PromptText, Section

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Split = Literal["train", "validation", "test"]
Identity = Literal["prompt", "with_system"]
LogPart = Literal["system", "history"]
PersonalKind = Literal["email", "phone", "card", "iban"]

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
MAX_LABELS = 10_000
Labels = Annotated[list[PromptText], Field(min_length=1, max_length=MAX_LABELS)]
Address = Annotated[str, Field(min_length=1)]
MISSING_PATTERN_MESSAGE = "a table needs both input and output. Other formats need neither."

# Only plain LoRA can be sharded. A config lists just the keys that the user set, so it is checked
# against the allowed ones. A stored adapter lists all of peft's, so it is checked for the others.
SHARDABLE_LORA_KEYS = {
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("rank_pattern", "alpha_pattern", "use_rslora"),
}
UNSHARDABLE_LORA_KEYS = (
    *("use_dora", "bias", "lora_bias"),
    *("modules_to_save", "trainable_token_indices", "target_parameters"),
)
SHARDABLE_OPTIMISERS = ("adamw_torch_fused", "adamw_torch", "sgd")


class ModelSource(Section):
    id: str = Field(min_length=1)
    revision: str | None = None
    trust_remote_code: bool = False


class BaseModelConfig(ModelSource):
    precision: Precision = "auto"
    device: Device = "auto"
    quantization: Literal["4bit", "8bit"] | None = None


class SourceConfig(Section):
    """The keys that `data`, each entry of `data.mix` and each suite have in common."""

    source: str = Field(min_length=1)
    format: str | None = None
    columns: dict[str, str] = {}
    split: dict[Split, str | list[str]] = {}
    subset: str | None = None
    revision: str | None = None
    encoding: str = "utf-8"
    sample_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    drop: list[LogPart] | None = None

    def inheriting(self, data: "SourceConfig") -> Self:
        """A log must give the prompts that the main source gives, unless it says otherwise."""
        return self.model_copy(update={"drop": data.drop}) if self.drop is None else self

    def for_input(self, path: Path) -> "SourceConfig":
        """Return the source of a command's `--input`, which is read in the same way as this one."""
        reading = self.model_dump(include={"format", "columns", "encoding", "drop"})
        return SourceConfig(source=str(path.absolute()), **reading)

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def correction_paths(self) -> list[str]:
        return []

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Try utf-8, utf-16 or cp1252.") from None
        return name


class MainSource(SourceConfig):
    """The main source knows its corrections, which may lie in its folder but are not its data."""

    corrections: Address | list[Address] | None = None

    @property
    def correction_paths(self) -> list[str]:
        given = self.corrections or []
        return [given] if isinstance(given, str) else given


class DataConfig(MainSource):
    mix: list[SourceConfig] = []
    validation_fraction: Fraction = 0.05
    test_fraction: Fraction = 0.1
    split_seed: int = 0
    group_by: str | None = None
    time_column: Annotated[str, Field(min_length=1)] | None = None
    identity: Identity = "prompt"
    renamed: dict[str, str] = {}
    max_bad_fraction: Fraction = 0.0
    chain_rows: Literal["all", "leaves"] = "all"
    control_tokens: Literal["escape", "keep"] = "escape"
    redact: list[PersonalKind] = []

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave nothing to train on.")
        return self

    @property
    def sources(self) -> list[SourceConfig]:
        return [self.only(MainSource), *(source.inheriting(self) for source in self.mix)]

    @property
    def addresses(self) -> list[str]:
        """Where the sources and the corrections are."""
        return [*(source.source for source in self.sources), *self.correction_paths]

    @property
    def leaves_only(self) -> bool:
        return self.chain_rows == "leaves"

    @property
    def escapes(self) -> bool:
        return self.control_tokens == "escape"


class TemplateConfig(Section):
    template: str = "model"
    system: PromptText | None = None
    template_kwargs: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Any] = {}
    add_bos: bool | None = None


class PatternConfig(Section):
    input: PromptText | None = None
    output: PromptText | None = None


class EncodingConfig(Section):
    max_length: Annotated[int, Field(ge=2)] = 2048
    train_on: Literal["assistant", "last", "all"] = "assistant"
    truncate: Literal["left", "right"] = "left"
    add_eos: bool = False


class PromptConfig(EncodingConfig, PatternConfig, TemplateConfig):
    """`prompt` has three parts, because a different step reads each."""

    @model_validator(mode="after")
    def _check_patterns(self) -> Self:
        if self.input is None and self.output is not None:
            raise ValueError(MISSING_PATTERN_MESSAGE)
        return self


with warnings.catch_warnings(action="ignore"):  # pydantic has a deprecated method named `schema`.

    class AnswersConfig(Section):
        """`schema` is kept as JSON text, so that ZenML does not reorder its keys."""

        type: Literal["text", "label", "multilabel", "json"] = "text"
        labels: Labels | None = None
        separator: Annotated[PromptText, Field(min_length=1)] | None = None
        schema: PromptText | None = None  # type: ignore[assignment]

        @field_validator("schema", mode="before")
        @classmethod
        def _dump_schema(cls, given: Any) -> Any:
            return json.dumps(given, default=str) if isinstance(given, dict) else given

        @model_validator(mode="after")
        def _check_keys_suit_type(self) -> Self:
            types_by_key = {
                "labels": ("label", "multilabel"),
                "separator": ("multilabel",),
                "schema": ("json",),
            }
            for key, types in types_by_key.items():
                if getattr(self, key) is not None and self.type not in types:
                    raise ValueError(f"answers.{key} needs answers.type: {' or '.join(types)}.")
            if any(not label.strip() for label in self.labels or ()):
                raise ValueError("one of the labels is empty. Give it a name.")
            return self


class LoraSettings(Section):
    """Any further keys go to peft's `LoraConfig`."""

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
    optimizer: Literal["adamw", "muon"] = "adamw"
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
    static_step: bool | None = None
    processes: PositiveInt | Literal["auto"] = 1
    sharding: Literal["fsdp"] | None = None
    arguments: dict[str, Any] = {}

    def sharding_problems(self) -> Iterator[str]:
        if self.processes == 1:
            yield "it needs several processes. Set training.processes to auto."
        if self.lora and self.lora.model_extra:
            for key in self.lora.model_extra.keys() - SHARDABLE_LORA_KEYS:
                yield f"only plain LoRA can be sharded. Remove training.lora.{key}."
        if self.arguments.get("optim", "sgd") not in SHARDABLE_OPTIMISERS:
            yield f"training.arguments.optim must be one of {', '.join(SHARDABLE_OPTIMISERS)}."

    def muon_problems(self) -> Iterator[str]:
        if self.lora is None:
            yield "Muon trains LoRA's factors. Keep training.lora, or use adamw."
        if self.sharding:
            yield "Muon needs whole matrices. Remove training.sharding, or use adamw."
        if "optim" in self.arguments:
            yield "training.arguments.optim names another optimiser. Remove one of the two keys."

    @property
    def needs_validation(self) -> bool:
        return bool(self.keep_best or self.patience)

    @property
    def needs_known_tokens(self) -> bool:
        """Whether the template must not add tokens to the vocabulary."""
        return bool(self.sharding and self.lora)

    @property
    def needs_data_check(self) -> bool:
        """Whether these settings work only with some data, so `check_training` must run."""
        return self.needs_validation or self.needs_known_tokens

    @property
    def has_library_options(self) -> bool:
        """Whether any key is passed on to transformers or peft."""
        return bool(self.arguments or (self.lora and self.lora.model_extra))
