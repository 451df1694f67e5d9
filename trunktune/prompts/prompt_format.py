"""A prompt format holds everything that decides which tokens a model reads and writes."""

from dataclasses import dataclass, field

from trunktune.artifacts import Stored
from trunktune.config import EncodingConfig, PatternConfig, PersonalKind
from trunktune.data.answer_form import AnswerForm
from trunktune.prompts.tokenizer import ChatTokenizer


@dataclass(frozen=True)
class PromptFormat:
    """The tokenizer holds the template. `escapes` keeps control tokens in the data as text."""

    tokenizer: ChatTokenizer
    encoding: EncodingConfig = field(default_factory=EncodingConfig)
    escapes: bool = True
    patterns: PatternConfig = field(default_factory=PatternConfig)
    form: AnswerForm | None = None

    @property
    def stop_ids(self) -> list[int]:
        return self.tokenizer.manifest.stop_ids


class StoredFormat(Stored):
    """A manifest stores these parts of a `PromptFormat`. The tokenizer has a folder of its own."""

    patterns: PatternConfig
    encoding: EncodingConfig
    escapes: bool
    form: AnswerForm | None = None
    redact: list[PersonalKind] = []
    """The kinds of personal data that become placeholders before a prompt is formatted."""

    def format_with(self, tokenizer: ChatTokenizer) -> PromptFormat:
        return PromptFormat(tokenizer, self.encoding, self.escapes, self.patterns, self.form)
