"""The one path from a file to tokens, in one call, for use without a pipeline."""

from dataclasses import dataclass

from trunktune.config import Config, EncodingConfig, ModelSource, PatternConfig, TemplateConfig
from trunktune.data.patterns import without_wording
from trunktune.data.prompts import Prompts, build_prompts
from trunktune.data.records import load_records
from trunktune.prompts.encoding import Encoder
from trunktune.prompts.tokenizer import ChatTokenizer, load_tokenizer
from trunktune.prompts.tokenizing import tokenize
from trunktune.prompts.tokens import Tokens


@dataclass(frozen=True)
class Prepared:
    prompts: Prompts
    tokenizer: ChatTokenizer
    encoder: Encoder
    tokens: Tokens
    notes: list[str]


def prepare(config: Config, samples: int = 3) -> Prepared:
    patterns = config.prompt.part(PatternConfig)
    records = load_records(config.data, without_wording(patterns))
    prompts = build_prompts(records, patterns, config.data.chain_rows == "leaves")
    tokenizer = load_tokenizer(
        config.base_model.part(ModelSource),
        config.prompt.part(TemplateConfig),
        records.facts["traits"],
    )
    escapes = config.data.control_tokens == "escape"
    encoder = Encoder(tokenizer, config.prompt.part(EncodingConfig), escapes)
    tokens = tokenize(prompts, encoder, config.training.batch_size, config.seed, samples)
    notes = records.facts["notes"] + tokenizer.facts["notes"]
    return Prepared(prompts, tokenizer, encoder, tokens, notes)
