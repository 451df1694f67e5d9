"""The sections on a trained model: `rewards`, `evaluation`, `promotion` and `serving`."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from trunktune.config.section import PromptText, Section, SectionT
from trunktune.config.training_sections import Device, Precision, SourceConfig


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w -]{0,39}", name):
        raise ValueError("a name may have up to 40 letters, digits, spaces, _ or -.")
    return name


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z\d_]*|[A-Za-z_]\w{0,19}", name):
        raise ValueError("write a variable's name, such as MY_API_KEY, and not the key itself.")
    return name


ShortName = Annotated[str, AfterValidator(_check_name)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Share = Annotated[float, Field(ge=0, le=1)]
Turns = Literal["all", "last"]


class RewardConfig(Section):
    model: str | None = None
    metric: str | None = None
    weight: float = 1.0
    revision: str | None = None
    trust_remote_code: bool = False
    input: Literal["auto", "pair", "chat"] = "auto"
    label: str | None = None
    max_length: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if (self.model is None) == (self.metric is None):
            raise ValueError("a reward has either a model or a metric. List each separately.")
        return self


class RewardSettings(Section):
    """`system` is the default system text, which is in the template and not in the data."""

    parts: list[RewardConfig]
    system: PromptText | None
    source_column: str | None


class Price(Section):
    """What a million tokens cost."""

    input: NonNegativeFloat
    output: NonNegativeFloat


class EndpointConfig(Section):
    url: str
    model: str = Field(min_length=1)
    api_key_env: VariableName | None = None
    revision: str | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 3
    options: dict[str, Any] = {}
    served: bool = False
    price: Price | None = None

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("write the whole address, as in http://localhost:8080/v1.")
        if parts.username or parts.password or parts.query:
            raise ValueError(
                "ZenML records the URL with the run, so it must have no password and no query. "
                "Put the key in an environment variable, and name that in api_key_env."
            )
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        if reserved := sorted(options.keys() & {"messages", "model", "stream", "n"}):
            raise ValueError(f"trunktune sets '{reserved[0]}' itself. Remove it.")
        return options


def without_price(section: SectionT) -> SectionT:
    """Return a rival or a judge without its endpoint's price, which changes none of its answers."""
    endpoint = getattr(section, "endpoint", None)
    if endpoint is None:
        return section
    return section.model_copy(update={"endpoint": endpoint.model_copy(update={"price": None})})


class RivalConfig(Section):
    column: str | None = None
    shots: Annotated[int, Field(ge=0, le=200)] | None = None
    tfidf: bool = False
    endpoint: EndpointConfig | None = None
    system: PromptText | None = None

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        is_prompted = self.shots is not None or self.endpoint is not None
        if [self.column is not None, self.tfidf, is_prompted].count(True) != 1:
            raise ValueError("a rival needs one of column, shots, tfidf and endpoint.")
        if self.system is not None and not is_prompted:
            raise ValueError("only a rival with shots or an endpoint reads system. Remove it.")
        if self.endpoint and self.endpoint.served and (self.system is not None or self.shots):
            raise ValueError(
                "a served export gets the request that its model card shows. "
                "Remove system and shots."
            )
        return self


class SuiteRule(Section):
    metric: str | None = None
    floor: float | None = None
    max_drop: NonNegativeFloat | None = None
    turns: Turns | None = None


class SuiteConfig(SuiteRule, SourceConfig):
    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        if self.floor is None and self.max_drop is None:
            raise ValueError("a suite needs a floor, a max_drop or both.")
        if self.sample_rate != 1:
            raise ValueError("a suite is always evaluated in full. Remove sample_rate.")
        return self


class JudgeConfig(Section):
    endpoint: EndpointConfig
    criteria: PromptText = "Correct first, then helpful. Length alone is no merit."


class ScoringConfig(Section):
    metrics: Annotated[list[str], AfterValidator(lambda names: list(dict.fromkeys(names)))] = []
    turns: Turns | None = None
    max_examples: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None
    source_column: str | None = None


class EvaluationConfig(ScoringConfig):
    slice_by: Annotated[
        list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = []
    rivals: dict[ShortName, RivalConfig] = {}
    suites: dict[ShortName, SuiteConfig] = {}
    judge: JudgeConfig | None = None


class EvaluationSettings(ScoringConfig):
    """The settings that every contender is evaluated under. They are derived from the config."""

    rewards: RewardSettings | None = None
    renamed: dict[str, str] = {}
    limit_comes_from_training: bool = False
    """Whether `max_new_tokens` comes from this run's training settings, and not from the user."""
    precision: Precision = "auto"
    device: Device = "auto"
    seed: int = 0


class PromotionConfig(Section):
    metric: str | None = None
    stage: Literal["staging", "production"] = "staging"
    min_gain: float = 0.0
    """A negative gain applies to the deployed versions alone."""
    floors: dict[str, float] = {}
    against: dict[str, float | None] = {}
    """Each rival's margin. A rival with None is only shown."""
    export_to: str | None = None


class ServingConfig(Section):
    """Only the server reads `log`, `sample` and `api_key_env`, so no step gets them."""

    fallback: str | None = None
    max_loss: NonNegativeFloat = 0.01
    min_confidence: Share | None = None
    log: Annotated[str, Field(min_length=1)] | None = None
    sample: Share = 0.05
    api_key_env: VariableName | None = None


class CascadeSettings(Section):
    """What the verdict and the report read of a fallback. It is derived from the config."""

    fallback: str
    metric: str
    max_loss: float
    min_confidence: float | None
    price: Price | None

    @property
    def default_margin(self) -> float:
        """The threshold uses up `max_loss`, so the margin leaves as much again for the interval."""
        return -2 * self.max_loss
