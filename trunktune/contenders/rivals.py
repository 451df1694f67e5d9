"""The kinds of rival. Other code reads a rival's properties, and never asks for its kind.

A pipeline is wired from these properties, so each kind imports its libraries only when it is run.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from trunktune.answers.answer_type import AnswerType
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.config import (
    BaseModelConfig,
    EncodingConfig,
    PatternConfig,
    RivalConfig,
    TemplateConfig,
)
from trunktune.contenders.column import ColumnCompleter
from trunktune.contenders.completer import Completer
from trunktune.contenders.prompted import PromptedCompleter, answer_type_to_explain
from trunktune.contenders.response_cache import ResponseCache
from trunktune.data.records import Traits
from trunktune.models.stored import ModelSpec
from trunktune.prompts.prompt_format import PromptFormat

if TYPE_CHECKING:
    from trunktune.contenders.training_examples import TrainingExamples

MAX_PROMPT_TOKENS = 8192
REASONING_TOKENS = 1024


@dataclass(frozen=True)
class RivalContext:
    answer_type: AnswerType
    patterns: PatternConfig
    load_examples: Callable[[], TrainingExamples]
    base_model: BaseModelConfig | None
    template: TemplateConfig
    cache_folder: str
    served_format: PromptFormat | None = None
    """The prompt format of the stored candidate, whose export a server may hold."""


@dataclass(frozen=True)
class Rival(ABC):
    name: str
    config: RivalConfig

    is_prompted: ClassVar[bool] = False
    """Whether it is a language model that gets the config's system text."""
    loads_base_model: ClassVar[bool] = False
    """Such a rival needs the base model's hardware, and it is the only kind that has a loss."""
    may_be_teacher: ClassVar[bool] = True
    """Whether it may have written the data's own answers."""
    serves_an_export: ClassVar[bool] = False
    """A server does not say which file it holds, so such a rival's answers are never cached."""
    can_be_fallback: ClassVar[bool] = False
    """Whether a server can pass requests on to it."""
    fitting_seconds_per_record: ClassVar[float] = 0.0

    @staticmethod
    @abstractmethod
    def is_described_by(config: RivalConfig) -> bool: ...

    @abstractmethod
    def completer(self, context: RivalContext) -> Completer: ...

    @property
    def learns_from_training_data(self) -> bool:
        return bool(self.config.shots)

    def _prompted(
        self, inner: Completer, answer_type: AnswerType, context: RivalContext
    ) -> Completer:
        find_examples = None
        if shots := self.config.shots:
            inner.description += f", shown the {shots} most similar training examples"
            find_examples = partial(context.load_examples().nearest, count=shots)
        return PromptedCompleter(
            inner, answer_type, self.config.system, context.template.system, find_examples
        )


class ColumnRival(Rival):
    """Its answers are in a column of the data already."""

    @staticmethod
    def is_described_by(config: RivalConfig) -> bool:
        return config.column is not None

    def completer(self, context: RivalContext) -> Completer:
        return ColumnCompleter(
            self.name, str(self.config.column), context.answer_type.blank_is_an_answer
        )


class TfidfRival(Rival):
    may_be_teacher = False
    learns_from_training_data = True
    fitting_seconds_per_record = 0.003

    @staticmethod
    def is_described_by(config: RivalConfig) -> bool:
        return config.tfidf

    def completer(self, context: RivalContext) -> Completer:
        from trunktune.contenders.tfidf import MultilabelTfidfCompleter, TfidfCompleter

        examples = context.load_examples()
        if MultilabelAnswers.owns(examples.history.manifest.form):
            return MultilabelTfidfCompleter(self.name, examples)
        return TfidfCompleter(self.name, examples)


class FewShotRival(Rival):
    """The base model, under its own chat template and with training examples in its prompt."""

    is_prompted = True
    loads_base_model = True

    @staticmethod
    def is_described_by(config: RivalConfig) -> bool:
        return config.shots is not None and config.endpoint is None

    def completer(self, context: RivalContext) -> Completer:
        from trunktune.contenders.local_completer import LocalCompleter, TokenBudget
        from trunktune.contenders.local_model import LocalModel
        from trunktune.prompts.tokenizer_loading import load_tokenizer

        assert context.base_model
        template = context.template.model_copy(update={"system": None})
        traits = Traits(multi_turn=True, tools=False)
        tokenizer = load_tokenizer(context.base_model, template, traits)
        # The examples may fill three quarters of the context, whatever `prompt.max_length` is.
        max_length = min((tokenizer.manifest.context or 2**31) * 3 // 4, MAX_PROMPT_TOKENS)
        encoding = EncodingConfig(max_length=max_length)
        format = PromptFormat(tokenizer, encoding, form=context.answer_type.form)
        model = LocalModel(ModelSpec(context.base_model, format))
        inner = LocalCompleter(
            model, self.name, budget=TokenBudget(longest_answer=REASONING_TOKENS)
        )
        inner.description = "the base model"
        return self._prompted(inner, answer_type_to_explain(format), context)


class EndpointRival(Rival):
    is_prompted = True
    can_be_fallback = True

    @staticmethod
    def is_described_by(config: RivalConfig) -> bool:
        return config.endpoint is not None and not config.endpoint.served

    def completer(self, context: RivalContext) -> Completer:
        from trunktune.contenders.endpoint import Endpoint
        from trunktune.contenders.remote import RemoteCompleter

        assert self.config.endpoint
        cache = ResponseCache(context.cache_folder, self.config.endpoint)
        endpoint = Endpoint(self.name, self.config.endpoint, cache)
        inner = RemoteCompleter(endpoint, context.answer_type, context.patterns.output)
        return self._prompted(inner, context.answer_type, context)


class ServedExportRival(Rival):
    """One of our own GGUF exports, behind a server."""

    may_be_teacher = False
    learns_from_training_data = True
    serves_an_export = True

    @staticmethod
    def is_described_by(config: RivalConfig) -> bool:
        return config.endpoint is not None and config.endpoint.served

    def completer(self, context: RivalContext) -> Completer:
        from trunktune.contenders.endpoint import Endpoint
        from trunktune.contenders.remote import ServedCompleter
        from trunktune.prompts.encoding import Encoder

        assert self.config.endpoint
        endpoint = Endpoint(self.name, self.config.endpoint, None)
        encoder = Encoder(context.served_format) if context.served_format else None
        return ServedCompleter(endpoint, context.answer_type, context.patterns, encoder)


RIVAL_KINDS: tuple[type[Rival], ...] = (
    ColumnRival,
    TfidfRival,
    FewShotRival,
    EndpointRival,
    ServedExportRival,
)


def rival_for(name: str, config: RivalConfig) -> Rival:
    return next(kind(name, config) for kind in RIVAL_KINDS if kind.is_described_by(config))
