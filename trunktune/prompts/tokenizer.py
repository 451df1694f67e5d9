"""A stored tokenizer holds the run's chat template, and knows the tokens that end an answer."""

from trunktune.artifacts import Artifact, Stored
from trunktune.config import TemplateConfig


class TokenizerManifest(Stored):
    """`new_token_ids` are the template's control tokens that the base model never learnt.

    `embeddings` is the model's vocabulary size, and `context` its context length.
    `trains_markers` says that answers are trained with the template's own reasoning markers.
    """

    stop_ids: list[int]
    new_token_ids: list[int]
    settings: TemplateConfig
    notes: list[str]
    embeddings: int | None = None
    context: int | None = None
    trains_markers: bool = False


class ChatTokenizer(Artifact[TokenizerManifest]):
    """A Hugging Face tokenizer folder."""

    MANIFEST_TYPE = TokenizerManifest
