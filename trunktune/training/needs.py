"""What the training's settings need of the data, which shows only once that is tokenized."""

from trunktune.config import TrainingConfig
from trunktune.errors import UserError
from trunktune.objectives import OBJECTIVES
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import Tokens
from trunktune.training.settings import NO_VALIDATION


def check_needs(tokens: Tokens, tokenizer: ChatTokenizer, training: TrainingConfig) -> None:
    objective = OBJECTIVES[training.objective]
    if training.needs_validation and not (
        training.validation_records and len(objective.records(tokens, "validation"))
    ):
        raise UserError(NO_VALIDATION)
    if training.needs_known_tokens and tokenizer.manifest.new_token_ids:
        raise UserError(
            "training.sharding: under LoRA it cannot train the rows of the template's new tokens. "
            "Use an instruct model's own template, `prompt.template: plain`, or "
            "`training.lora: null`."
        )
