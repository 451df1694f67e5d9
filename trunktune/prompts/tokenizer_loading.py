"""Load the model's tokenizer, give it the run's chat template, and find where an answer stops."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
)

from trunktune.config import ModelSource, TemplateConfig
from trunktune.data.records import Traits
from trunktune.errors import UserError
from trunktune.prompts.markers import find_markers
from trunktune.prompts.rendering import Renderer
from trunktune.prompts.template_fixes import (
    PROBE_ANSWER,
    PROBE_QUESTION,
    fix_template,
    without_default_system,
    without_serving_part,
)
from trunktune.prompts.template_sources import load_template
from trunktune.prompts.tokenizer import ChatTokenizer, TokenizerManifest
from trunktune.runtime.local_files import scratch_folder


def load_tokenizer(
    model: ModelSource,
    config: TemplateConfig,
    traits: Traits,
    inherited: Path | None = None,
) -> ChatTokenizer:
    """Return the base model's tokenizer, with the chat template that the config asks for.

    `inherited` is the tokenizer folder of the model that training starts from, if there is one.
    """
    if inherited and ChatTokenizer.is_in(inherited):
        return ChatTokenizer(inherited)

    options = {"revision": model.revision, "trust_remote_code": model.trust_remote_code}
    try:
        model_config = AutoConfig.from_pretrained(model.id, **options)
        source = inherited if inherited and inherited.exists() else model.id
        tokenizer = AutoTokenizer.from_pretrained(source, config=model_config, **options)
    except (OSError, ValueError) as error:
        message = f"base_model.id: cannot load {model.id}: {str(error).splitlines()[0]}"
        if "trust_remote_code" in str(error):
            message += " If you trust its code, set base_model.trust_remote_code."
        raise UserError(message) from None
    _check_supported(model, model_config, tokenizer)
    if not tokenizer.chat_template and model_config.get_text_config() is not model_config:
        # A vision-language checkpoint may keep its template with its processor.
        processor, _ = transformers.ProcessorMixin.get_processor_dict(model.id, **options)
        tokenizer.chat_template = processor.get("chat_template")

    generation = GenerationConfig.from_model_config(model_config)
    with suppress(OSError):  # Not every model has a generation_config.json.
        generation = GenerationConfig.from_pretrained(model.id, revision=model.revision)
    stop_ids = generation.eos_token_id
    if not isinstance(stop_ids, list):
        stop_ids = [stop_ids]
    return store_with_template(tokenizer, config, traits, stop_ids, model_config.get_text_config())


def _check_supported(model: ModelSource, config: Any, tokenizer: Any) -> None:
    mappings = (MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    is_causal = any(type(config) in mapping for mapping in mappings) or model.trust_remote_code
    if not is_causal or config.is_encoder_decoder or tokenizer.eos_token is None:
        raise UserError(
            f"base_model.id: {model.id} is not a causal language model with an end-of-text token. "
            "Choose one that is, such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"base_model.id: {model.id} needs a fast tokenizer (a tokenizer.json).")


def store_with_template(
    tokenizer: Any,
    config: TemplateConfig,
    traits: Traits,
    model_stop_ids: list[int | None],
    model_config: Any = None,
) -> ChatTokenizer:
    """Set the chat template of a Hugging Face tokenizer, and store it with its stop tokens."""
    notes = []
    name = config.template
    if name == "model" and not tokenizer.chat_template:
        name = "h2o" if traits.multi_turn else "plain"
        notes.append(f"The model has no chat template, so prompt.template is {name}.")
    notes += _set_template(tokenizer, name, config, traits)

    renderer = Renderer(tokenizer.chat_template, tokenizer.special_tokens_map)
    chat = renderer.finished([PROBE_QUESTION, PROBE_ANSWER])
    after_answer = chat.rpartition(PROBE_ANSWER["content"])[2]
    # To stop on a token that also ends the reasoning would be to stop before the answer.
    inner_ids = _control_ids_in(find_markers(renderer).reasoning_end, tokenizer)
    closing_ids = [id for id in _control_ids_in(after_answer, tokenizer) if id not in inner_ids][:1]
    known_stop_ids = [id for id in [tokenizer.eos_token_id, *model_stop_ids] if id is not None]
    # A model that does not stop where this template's turns end was not trained on the template,
    # and the embeddings of its control tokens may still be as they were initialised.
    knows_template = name == "model" and set(closing_ids) <= set(known_stop_ids)
    new_ids = set() if knows_template else set(_control_ids_in(chat, tokenizer))

    folder = scratch_folder()
    tokenizer.save_pretrained(folder)
    manifest = TokenizerManifest(
        stop_ids=list(dict.fromkeys(closing_ids + known_stop_ids)),
        new_token_ids=sorted(new_ids - {tokenizer.bos_token_id, *known_stop_ids}),
        settings=config.model_copy(update={"template": Path(config.template).name}),
        notes=notes,
        embeddings=getattr(model_config, "vocab_size", None),
        context=getattr(model_config, "max_position_embeddings", None),
        trains_markers=True,
    )
    return ChatTokenizer.seal(folder, manifest)


def _set_template(tokenizer: Any, name: str, config: TemplateConfig, traits: Traits) -> list[str]:
    """Give the tokenizer the fixed form of the named template, and return notes for the user."""
    if name == "model":
        source = tokenizer.get_chat_template(tools=[] if traits.tools else None)
        system = ""
    else:
        source, system = load_template(name)
    source = without_serving_part(source)
    if config.system is not None:
        source = without_default_system(source)
        system = config.system

    add_bos = config.add_bos
    # The built-in and rulm templates suit any model, so they follow the tokenizer's own habit.
    is_generic = name in ("plain", "h2o") or name.lower().endswith(".json")
    if add_bos is None and is_generic and tokenizer.encode("a")[0] == tokenizer.bos_token_id:
        add_bos = True
    special_tokens = tokenizer.special_tokens_map
    fixed = fix_template(source, special_tokens, system, config.template_kwargs, add_bos)
    tokenizer.chat_template = fixed.source

    notes = []
    if add_bos and tokenizer.bos_token is None:
        notes.append("The tokenizer has no BOS token, so prompt.add_bos adds none.")
    if fixed.hermes_tools and traits.tools:
        notes.append(
            "The template ignores tools, so they are written into the text in Hermes form."
        )
    if fixed.system_in_user:
        notes.append(
            "The template takes no system message, so any system text is put at the start of the "
            "first user message."
        )
    return notes


def _control_ids_in(text: str, tokenizer: Any) -> list[int]:
    control_ids = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    return [id for id in tokenizer.encode(text, add_special_tokens=False) if id in control_ids]
