"""`Config`, which holds everything under `parameters` in a config file, and its sections."""

from typing import Annotated

from pydantic import Field

from trunktune.config.evaluation_sections import (
    CascadeSettings,
    EndpointConfig,
    EvaluationConfig,
    EvaluationSettings,
    JudgeConfig,
    Price,
    PromotionConfig,
    RewardConfig,
    RewardSettings,
    RivalConfig,
    ScoringConfig,
    ServingConfig,
    SuiteConfig,
    SuiteRule,
    Turns,
    without_price,
)
from trunktune.config.section import Section, SectionT
from trunktune.config.training_sections import (
    SPLITS,
    AnswersConfig,
    BaseModelConfig,
    DataConfig,
    Device,
    DpoSettings,
    EncodingConfig,
    Identity,
    LogPart,
    LoraSettings,
    ModelSource,
    PatternConfig,
    PersonalKind,
    Precision,
    PromptConfig,
    RlhfSettings,
    SourceConfig,
    Split,
    TemplateConfig,
    TrainingConfig,
)

__all__ = [
    "SPLITS",
    "AnswersConfig",
    "BaseModelConfig",
    "CascadeSettings",
    "Config",
    "DataConfig",
    "Device",
    "DpoSettings",
    "EncodingConfig",
    "EndpointConfig",
    "EvaluationConfig",
    "EvaluationSettings",
    "Identity",
    "JudgeConfig",
    "LogPart",
    "LoraSettings",
    "ModelSource",
    "PatternConfig",
    "PersonalKind",
    "Precision",
    "Price",
    "PromotionConfig",
    "PromptConfig",
    "RewardConfig",
    "RewardSettings",
    "RivalConfig",
    "RlhfSettings",
    "ScoringConfig",
    "Section",
    "SectionT",
    "ServingConfig",
    "SourceConfig",
    "Split",
    "SuiteConfig",
    "SuiteRule",
    "TemplateConfig",
    "TrainingConfig",
    "Turns",
    "without_price",
]


class Config(Section):
    """Each section checks its own keys. `flow/config_checks.py` checks them against each other."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    base_model: BaseModelConfig
    data: DataConfig
    prompt: PromptConfig = PromptConfig()
    answers: AnswersConfig = AnswersConfig()
    training: TrainingConfig = TrainingConfig()
    rewards: list[RewardConfig] = []
    evaluation: EvaluationConfig = EvaluationConfig()
    promotion: PromotionConfig | None = None
    serving: ServingConfig = ServingConfig()

    @property
    def stage(self) -> str | None:
        """The stage that the candidate is meant for, if the config promotes."""
        return self.promotion.stage if self.promotion else None

    @property
    def all_sources(self) -> list[SourceConfig]:
        """The main source, those of `data.mix`, and those of the suites."""
        return [*self.data.sources, *self.evaluation.suites.values()]

    @property
    def reward_settings(self) -> RewardSettings:
        column = self.evaluation.source_column
        return RewardSettings(parts=self.rewards, system=self.prompt.system, source_column=column)

    @property
    def rivals_template(self) -> TemplateConfig:
        """A prompted rival keeps its own chat template, under which it is at its best."""
        return TemplateConfig(
            system=self.prompt.system, template_kwargs=self.prompt.template_kwargs
        )
