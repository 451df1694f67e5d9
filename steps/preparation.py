"""The steps that read the data and turn it into prompts and tokens."""

import logging
from collections.abc import Iterable
from typing import Annotated, Any

from zenml import step

from materializers.datasets import PromptsMaterializer, RecordsMaterializer, TokensMaterializer
from materializers.models import TokenizerMaterializer
from trunktune.config import (
    AnswersConfig,
    DataConfig,
    EncodingConfig,
    EvaluationSettings,
    ModelSource,
    PatternConfig,
    PersonalKind,
    SourceConfig,
    TemplateConfig,
    Turns,
)
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.records import Records, Traits
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from zenml_glue.caching import CACHE_POLICY
from zenml_glue.redacted_uploads import uploaded_artifact
from zenml_glue.uploads import download_uploads, share_credentials

logger = logging.getLogger(__name__)


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        logger.warning(note)


@step(cache_policy=CACHE_POLICY, output_materializers={"dataset": RecordsMaterializer})
def load_data(
    data: DataConfig, columns: PatternConfig, fingerprint: str, test_only: bool, needs_answers: bool
) -> tuple[Annotated[Records, "dataset"], Annotated[dict[str, bool], "traits"]]:
    """`traits` is all that the tokenizer needs, so new records leave `load_tokenizer` cached."""
    from trunktune.data.record_loading import load_records

    share_credentials(data.addresses)
    records = uploaded_artifact(Records, data)
    records = records or load_records(download_uploads(data), columns, test_only, needs_answers)
    _warn(records.manifest.notes)
    return records, records.manifest.traits.model_dump()


@step(cache_policy=CACHE_POLICY, output_materializers=TokenizerMaterializer)
def load_tokenizer(
    traits: dict[str, bool],
    start: TunedModel | None,
    base_model: ModelSource,
    template: TemplateConfig,
    fingerprint: str,
) -> Annotated[ChatTokenizer, "tokenizer"]:
    from trunktune.flow.prepare import load_tokenizer

    tokenizer = load_tokenizer(Traits(**traits), start, base_model, download_uploads(template))
    _warn(tokenizer.manifest.notes)
    return tokenizer


@step(cache_policy=CACHE_POLICY, output_materializers=PromptsMaterializer)
def generate_prompts(
    dataset: Records,
    patterns: PatternConfig,
    leaves_only: bool,
    answers: AnswersConfig | None = None,
    max_bad_fraction: float = 0,
) -> Annotated[Prompts, "prompts"]:
    from trunktune.answers.normalizing import normalize_answers

    prompts = build_prompts(dataset, patterns, leaves_only)
    prompts = normalize_answers(prompts, answers or AnswersConfig(), max_bad_fraction)
    _warn(prompts.manifest.form_notes)
    return prompts


@step(cache_policy=CACHE_POLICY, output_materializers=TokensMaterializer)
def tokenize_prompts(
    prompts: Prompts,
    tokenizer: ChatTokenizer,
    encoding: EncodingConfig,
    escapes: bool,
    objective: str,
    batch_size: int,
    seed: int,
    suites: list[Prompts],
) -> Annotated[Tokens, "tokens"]:
    """The suites' prompts are kept out of the training split."""
    from trunktune.flow.prepare import tokenize_prompts
    from trunktune.training.training_checks import check_tokens_fit_model

    tokens = tokenize_prompts(
        prompts, tokenizer, encoding, escapes, objective, batch_size, seed, suites
    )
    _warn(tokens.manifest.omissions())
    check_tokens_fit_model(tokens, tokenizer, objective)
    return tokens


@step(cache_policy=CACHE_POLICY, output_materializers=PromptsMaterializer)
def load_suite(
    name: str,
    source: SourceConfig,
    metric: str,
    patterns: PatternConfig,
    source_column: str | None,
    fingerprint: str,
    turns: Turns | None = None,
    answers_type: str = "text",
    redact: list[PersonalKind] | None = None,
) -> Annotated[Prompts, "cases"]:
    from trunktune.flow.suite_cases import load_suite

    share_credentials([source.source])
    files = download_uploads(source)
    cases = uploaded_artifact(Prompts, source) or load_suite(
        name, files, metric, patterns, source_column, turns, answers_type, redact or ()
    )
    _warn(cases.manifest.notes)
    return cases


@step(cache_policy=CACHE_POLICY)
def find_slices(
    prompts: Prompts, columns: list[str], settings: EvaluationSettings
) -> Annotated[dict[str, Any], "slices"]:
    from trunktune.flow.suite_cases import find_slices

    return {"format_version": 1, "columns": find_slices(prompts, columns, settings)}
