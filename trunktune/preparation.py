"""The one path from a file to tokens, in one call, for use without a pipeline."""

from dataclasses import dataclass
from typing import Any

from trunktune.config import Config, EncodingConfig, ModelSource, PatternConfig, TemplateConfig
from trunktune.data.patterns import without_wording
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.records import load_records
from trunktune.models.stored import TunedModel
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.tokenizer import ChatTokenizer, load_tokenizer
from trunktune.prompts.tokenizing import tokenize
from trunktune.prompts.tokens import Tokens


@dataclass(frozen=True)
class Prepared:
    """A config's data as tokens. `counts` and `notes` are public; the rest is for the library."""

    config: Config
    start: TunedModel | None
    prompts: Prompts
    tokenizer: ChatTokenizer
    encoder: Encoder
    tokens: Tokens
    notes: list[str]

    @property
    def counts(self) -> dict[str, dict[str, Any]]:
        """For each split, what `inspect --json` counts."""
        return self.tokens.facts["splits"]


def prepare(config: Config, samples: int = 3, start: TunedModel | None = None) -> Prepared:
    patterns = config.prompt.part(PatternConfig)
    records = load_records(config.data, without_wording(patterns), False, not config.is_rlhf)
    prompts = build_prompts(records, patterns, config.data.chain_rows == "leaves")
    tokenizer = load_tokenizer(
        config.base_model.part(ModelSource),
        config.prompt.part(TemplateConfig),
        records.facts["traits"],
        start.tokenizer_folder if start else None,
    )
    escapes = config.data.control_tokens == "escape"
    encoder = Encoder(tokenizer, config.prompt.part(EncodingConfig), escapes)
    objective, batch_size = config.training.objective, config.training.batch_size
    tokens = tokenize(prompts, encoder, objective, batch_size, config.seed, samples)
    notes = records.facts["notes"] + tokenizer.facts["notes"]
    return Prepared(config, start, prompts, tokenizer, encoder, tokens, notes)
