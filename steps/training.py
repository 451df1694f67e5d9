"""The step that trains."""

from typing import Annotated

import rich
from zenml import step

from materializers.models import TunedModelMaterializer
from steps.caching import cache_policy
from steps.uploads import fetched
from steps.watching import watching
from trunktune.config import BaseModelConfig, Rewarding, TrainingConfig
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from trunktune.prompts.view import sample_views
from trunktune.training import job


@step(cache_policy=cache_policy(), output_materializers=TunedModelMaterializer)
def finetune(
    tokens: Tokens,
    tokenizer: ChatTokenizer,
    start: TunedModel | None,
    base_model: BaseModelConfig,
    training: TrainingConfig,
    rewarding: Rewarding | None,
    seed: int,
    fingerprint: str,
) -> Annotated[TunedModel, "adapter"]:
    rich.print(next(sample_views(tokens)))
    rewarding = rewarding and fetched(rewarding)
    with watching() as watcher:
        return job.finetune(
            tokens, tokenizer, base_model, training, seed, rewarding, start, watcher
        )
