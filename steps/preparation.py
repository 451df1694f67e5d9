"""From the source to tokens. A `fingerprint` is read by ZenML's cache alone."""

import logging
from typing import Annotated

from zenml import step

from materializers.datasets import PromptsMaterializer, RecordsMaterializer, TokensMaterializer
from materializers.models import TokenizerMaterializer
from steps.caching import cache_policy
from steps.uploads import fetched, share_credentials
from trunktune.config import (
    DataConfig,
    EncodingConfig,
    ModelSource,
    ObjectiveName,
    PatternConfig,
    TemplateConfig,
)
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.records import Records, load_records
from trunktune.models.stored import TunedModel
from trunktune.prompts import tokenizer as tokenizers
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from trunktune.prompts.view import losses_in_words

logger = logging.getLogger(__name__)


@step(cache_policy=cache_policy(), output_materializers={"dataset": RecordsMaterializer})
def load_data(
    data: DataConfig, columns: PatternConfig, fingerprint: str, test_only: bool, needs_answers: bool
) -> tuple[Annotated[Records, "dataset"], Annotated[dict[str, bool], "traits"]]:
    """`traits` is all that the tokenizer needs, so new rows leave `load_tokenizer` cached."""
    share_credentials(source.source for source in data.sources)
    records = load_records(fetched(data), columns, test_only, needs_answers)
    _tell(records.facts["notes"])
    return records, records.facts["traits"]


@step(cache_policy=cache_policy(), output_materializers=TokenizerMaterializer)
def load_tokenizer(
    traits: dict[str, bool],
    start: TunedModel | None,
    base_model: ModelSource,
    template: TemplateConfig,
    fingerprint: str,
) -> Annotated[ChatTokenizer, "tokenizer"]:
    inherited = start.tokenizer_folder if start else None
    tokenizer = tokenizers.load_tokenizer(base_model, fetched(template), traits, inherited)
    _tell(tokenizer.facts["notes"])
    return tokenizer


@step(cache_policy=cache_policy(), output_materializers=PromptsMaterializer)
def generate_prompts(
    dataset: Records, patterns: PatternConfig, leaves_only: bool
) -> Annotated[Prompts, "prompts"]:
    return build_prompts(dataset, patterns, leaves_only)


@step(cache_policy=cache_policy(), output_materializers=TokensMaterializer)
def tokenize_prompts(
    prompts: Prompts,
    tokenizer: ChatTokenizer,
    encoding: EncodingConfig,
    escapes: bool,
    objective: ObjectiveName,
    batch_size: int,
    seed: int,
) -> Annotated[Tokens, "tokens"]:
    from trunktune.prompts.encoding import Encoder
    from trunktune.prompts.tokenizing import tokenize

    tokens = tokenize(prompts, Encoder(tokenizer, encoding, escapes), objective, batch_size, seed)
    _tell(list(losses_in_words(tokens.facts["splits"])))
    return tokens


def _tell(notes: list[str]) -> None:
    for note in notes:
        logger.warning(note)
