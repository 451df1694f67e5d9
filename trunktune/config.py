"""The typed parameters of a run. Each section is what one or two steps read."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from trunktune.errors import suggestion
from trunktune.evaluation.names import DEFAULT_METRICS, METRICS, TEXT_METRICS, is_function, label

Fraction = Annotated[float, Field(ge=0, lt=1)]
Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Format = Literal["table", "alpaca", "completion", "messages", "preference", "chained", "text"]
Part = Literal[
    "messages", "tools", "system", "instruction", "input", "output", "history",
    "prompt", "completion", "chosen", "rejected", "id", "parent_id", "text",
]  # fmt: skip
ObjectiveName = Literal["sft", "dpo", "rlhf"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Device = Literal["auto", "cpu", "cuda", "mps"]
S = TypeVar("S", bound="Section")
_BOTH_PATTERNS = "a table needs both input and output; other formats need neither."

# ZenML puts an environment variable in the place of `${name}` in any parameter. In a prompt that
# is a dollar sign and a column, so a word joiner parts the two whenever the text is dumped.
Wording = Annotated[
    str,
    AfterValidator(lambda text: text.replace("$\u2060{", "${")),
    PlainSerializer(lambda text: text.replace("${", "$\u2060{")),
]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(
                        f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}"
                    )
        return given

    def part(self, kind: type[S]) -> S:
        """Only the keys of `kind`, so that a step's cache key holds nothing that it ignores."""
        return kind(**{name: getattr(self, name) for name in kind.model_fields})


class ModelSource(Section):
    id: str = Field(min_length=1)
    revision: str | None = None
    trust_remote_code: bool = False


class BaseModelConfig(ModelSource):
    precision: Precision = "auto"
    device: Device = "auto"
    quantization: Literal["4bit", "8bit"] | None = None


class SourceConfig(Section):
    source: str = Field(min_length=1)
    format: Format | None = None
    columns: dict[Part, str] = {}
    subset: str | None = None
    revision: str | None = None
    encoding: str = "utf-8"
    sample_rate: Annotated[float, Field(gt=0, le=1)] = 1.0

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Try utf-8, utf-16 or cp1252.") from None
        return name


class DataConfig(SourceConfig):
    mix: list[SourceConfig] = []
    validation_fraction: Fraction = 0.05
    test_fraction: Fraction = 0.1
    split_seed: int = 0
    group_by: str | None = None
    max_bad_fraction: Fraction = 0.0
    chain_rows: Literal["all", "leaves"] = "all"
    control_tokens: Literal["escape", "keep"] = "escape"

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave nothing to train on.")
        return self

    @property
    def sources(self) -> list[SourceConfig]:
        return [self.part(SourceConfig), *self.mix]


class TemplateConfig(Section):
    template: str = "model"
    system: Wording | None = None
    template_kwargs: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Any] = {}
    add_bos: bool | None = None


class PatternConfig(Section):
    input: Wording | None = None
    output: Wording | None = None


class EncodingConfig(Section):
    max_length: Annotated[int, Field(ge=2)] = 2048
    train_on: Literal["assistant", "last", "all"] = "assistant"
    truncate: Literal["left", "right"] = "left"
    add_eos: bool = False


class PromptConfig(EncodingConfig, PatternConfig, TemplateConfig):
    @model_validator(mode="after")
    def _output_needs_input(self) -> Self:
        if self.input is None and self.output is not None:
            raise ValueError(_BOTH_PATTERNS)
        return self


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
    objective: ObjectiveName = "sft"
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
    arguments: dict[str, Any] = {}


def _check_metric(name: str, known: Collection[str] = METRICS) -> str:
    if name not in known and not is_function(name):
        raise ValueError(
            f"unknown metric '{name}'. {suggestion(name, known)} "
            "Your own is written as file.py:function."
        )
    return name


class RewardConfig(Section):
    model: str | None = None
    metric: Annotated[str, AfterValidator(lambda n: _check_metric(n, TEXT_METRICS))] | None = None
    weight: float = 1.0
    revision: str | None = None
    trust_remote_code: bool = False
    input: Literal["auto", "pair", "chat"] = "auto"
    label: str | None = None
    max_length: PositiveInt | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.model is None) == (self.metric is None):
            raise ValueError("a reward has either a model or a metric. List each on its own.")
        return self


class Rewarding(Section):
    """`system` is the default system text, which is in the template and not in the data."""

    parts: list[RewardConfig]
    system: Wording | None
    source_column: str | None


class EvaluationConfig(Section):
    metrics: list[str] = []
    max_examples: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None
    source_column: str | None = None

    @field_validator("metrics")
    @classmethod
    def _known_metrics(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(map(_check_metric, names)))


class Scoring(EvaluationConfig):
    rewarding: Rewarding | None = None


class PromotionConfig(Section):
    metric: str | None = None
    stage: Literal["staging", "production"] = "staging"
    min_gain: Annotated[float, Field(ge=0)] = 0.0
    floors: dict[str, float] = {}
    export_to: str | None = None


class Trial(Section):
    """What every contender is evaluated under."""

    evaluation: Scoring
    precision: Precision
    device: Device
    seed: int


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    base_model: BaseModelConfig
    data: DataConfig
    prompt: PromptConfig = PromptConfig()
    training: TrainingConfig = TrainingConfig()
    rewards: list[RewardConfig] = []
    evaluation: EvaluationConfig = EvaluationConfig()
    promotion: PromotionConfig | None = None

    @property
    def is_rlhf(self) -> bool:
        return self.training.objective == "rlhf"

    @property
    def rewarding(self) -> Rewarding:
        column = self.evaluation.source_column
        return Rewarding(parts=self.rewards, system=self.prompt.system, source_column=column)

    @property
    def training_rewards(self) -> Rewarding | None:
        return self.rewarding if self.is_rlhf else None

    @property
    def metrics(self) -> list[str]:
        """Those of the evaluation, and every one that the promotion rule reads."""
        rule = self.promotion or PromotionConfig()
        named = self.evaluation.metrics or DEFAULT_METRICS[self.training.objective]
        return list(dict.fromkeys([*named, *filter(None, [rule.metric]), *rule.floors]))

    @property
    def functions(self) -> list[str]:
        """The user's own metrics and rewards, each as `file.py:function`."""
        names = [*self.metrics, *(reward.metric or "" for reward in self.rewards)]
        return list(filter(is_function, names))

    @property
    def scoring(self) -> Scoring:
        settings = dict(self.evaluation) | {"metrics": self.metrics}
        if self.is_rlhf and not self.evaluation.max_new_tokens:
            settings["max_new_tokens"] = self.training.rlhf.max_new_tokens
        return Scoring(**settings, rewarding=self.rewarding if "reward" in self.metrics else None)

    @property
    def trial(self) -> Trial:
        hardware = self.base_model.model_dump(include={"precision", "device"})
        return Trial(evaluation=self.scoring, seed=self.seed, **hardware)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        try:
            EvaluationConfig._known_metrics(self.metrics)
        except ValueError as error:
            raise ValueError(f"promotion names an {error}") from None
        for name in filter(is_function, self.metrics):
            if [*METRICS, *map(label, self.metrics)].count(label(name)) > 1:
                raise ValueError(f"another metric is called {label(name)}. Rename {name}.")
        used = [*self.metrics, *(reward.metric for reward in self.rewards)]
        if "gleu" in used and not self.evaluation.source_column:
            raise ValueError("gleu needs evaluation.source_column: the uncorrected text's column.")
        if self.base_model.quantization and self.training.lora is None:
            raise ValueError("quantised weights cannot be trained: keep training.lora.")
        return self

    @model_validator(mode="after")
    def _suits_the_objective(self) -> Self:
        if (self.is_rlhf or "reward" in self.metrics) and not self.rewards:
            raise ValueError(
                "rlhf and the reward metric need `rewards`: a list such as [{model: ID}] or "
                "[{metric: rougeL}]."
            )
        if self.is_rlhf and self.training.lora is None:
            raise ValueError("rlhf needs LoRA, to hold its reference policy: keep training.lora.")
        if self.training.objective != "sft" and self.prompt.train_on == "all":
            raise ValueError("prompt.train_on: all is for the sft objective. Remove it.")
        if self.prompt.input is not None and self.prompt.output is None and not self.is_rlhf:
            raise ValueError(f"prompt: {_BOTH_PATTERNS}")
        return self
