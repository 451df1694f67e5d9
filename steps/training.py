"""The step that trains."""

from typing import Annotated

import rich
from zenml import step

from materializers.models import TunedModelMaterializer
from steps.caching import cache_policy
from trunktune.config import BaseModelConfig, TrainingConfig
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from trunktune.prompts.view import example_view
from trunktune.training import job


@step(cache_policy=cache_policy(), output_materializers=TunedModelMaterializer)
def finetune(
    tokens: Tokens,
    tokenizer: ChatTokenizer,
    base_model: BaseModelConfig,
    training: TrainingConfig,
    seed: int,
    fingerprint: str,
) -> Annotated[TunedModel, "adapter"]:
    rich.print(example_view(tokens.facts["samples"][0], "First example"))
    return job.finetune(tokens, tokenizer, base_model, training, seed)
