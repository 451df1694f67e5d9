"""Choose the transformers class that runs a checkpoint on text, and check that it is causal."""

from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from trunktune.config import BaseModelConfig
from trunktune.errors import UserError

MAX_SHARE_OF_ROUNDING = 0.05


def load_config(base: BaseModelConfig) -> Any:
    try:
        return AutoConfig.from_pretrained(
            base.id, revision=base.revision, trust_remote_code=base.trust_remote_code
        )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"base_model.id: cannot read the config of {base.id}: {cause}") from None


def auto_class_for(config: Any) -> Any:
    """Return the causal class, or the vision-language one for a family that has no other."""
    has_own_code = AutoModelForCausalLM.__name__ in getattr(config, "auto_map", {})
    is_causal = has_own_code or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def model_without_weights(base: BaseModelConfig) -> Any:
    """Build the model on the meta device, where it takes no memory."""
    config = load_config(base)
    with torch.device("meta"):
        return auto_class_for(config).from_config(config, trust_remote_code=base.trust_remote_code)


@torch.no_grad()
def check_is_causal(model: Any, model_id: str) -> None:
    """Refuse a model that needs more than text, or that would see its targets in training."""
    vocab_size = model.config.get_text_config().vocab_size
    ids = torch.randint(vocab_size, (2, 8), generator=torch.Generator().manual_seed(0))
    ids[1, 0] = ids[0, 0]
    advice = "Choose a causal language model; docs/models.md lists some."
    try:
        logits = model(input_ids=ids.to(model.device), use_cache=False).logits[:, 0].float()
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"base_model.id: {model_id} does not run on text alone ({error}). {advice}"
        ) from None
    if (logits[0] - logits[1]).abs().mean() > MAX_SHARE_OF_ROUNDING * logits[0].std():
        raise UserError(
            f"base_model.id: in {model_id}, a token attends to later tokens, so training would "
            f"show it the answer. {advice}"
        )
