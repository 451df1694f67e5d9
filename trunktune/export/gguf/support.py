"""Tell from its config and tokenizer alone whether a model can become a GGUF file."""

from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from transformers import AutoConfig, TokenizersBackend

from trunktune.config import ModelSource
from trunktune.export.gguf.architecture import UnsupportedModelError
from trunktune.export.gguf.families import architecture_of
from trunktune.export.gguf.tokenizer_metadata import TokenizerMetadata
from trunktune.prompts.template_fixes import PROBE_QUESTION
from trunktune.prompts.tokenizer import ChatTokenizer


def gguf_obstacle(
    config: Any, tokenizer: TokenizersBackend | None = None, max_length: int = 0
) -> str | None:
    """Return why a model with this transformers config cannot become a GGUF file, or None."""
    try:
        architecture_of(config, max_length)
        if tokenizer is not None:
            TokenizerMetadata(tokenizer, _sample_prompt(tokenizer))
    except UnsupportedModelError as error:
        return error.reason
    return None


def gguf_notes(base: ModelSource, tokenizer: ChatTokenizer, max_length: int) -> list[str]:
    """Return a warning if what is trained on this base cannot become a GGUF file."""
    config = AutoConfig.from_pretrained(
        base.id, revision=base.revision, trust_remote_code=base.trust_remote_code
    )
    obstacle = gguf_obstacle(config, TokenizersBackend.from_pretrained(tokenizer.path), max_length)
    if not obstacle:
        return []
    return [
        f"This model can be trained, but not exported as GGUF for llama.cpp or Ollama: {obstacle}."
    ]


def _sample_prompt(tokenizer: TokenizersBackend) -> str:
    """A template that is missing, or refuses the question, is reported where it is used."""
    with suppress(ValueError, TemplateError):
        return str(
            tokenizer.apply_chat_template(
                [PROBE_QUESTION], tokenize=False, add_generation_prompt=True
            )
        )
    return ""
