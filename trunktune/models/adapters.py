"""Put a LoRA adapter on a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers import PreTrainedModel

from trunktune.errors import UserError
from trunktune.models.fused_lora import fuse_lora


def add_lora(
    model: PreTrainedModel, new_token_ids: Sequence[int] = (), **settings: Any
) -> PeftModel:
    """The rows of `new_token_ids` are trained too: LoRA alone cannot teach an unseen token."""
    defaults: dict[str, Any] = {"task_type": "CAUSAL_LM", "target_modules": "all-linear"}
    if new_token_ids:
        inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
        # peft follows a tie by itself, but leaves an untied output layer alone unless it is named.
        layers = [inputs] if inputs.weight is outputs.weight else [inputs, outputs]
        names = [name for name, module in model.named_modules() if module in layers]
        defaults["trainable_token_indices"] = {name: list(new_token_ids) for name in names}
    try:
        adapted = get_peft_model(model, LoraConfig(**defaults | settings))
    except (ValueError, TypeError) as error:
        raise UserError(f"training.lora: {error}") from None
    fuse_lora(adapted)
    return adapted


def continue_lora(model: PreTrainedModel, adapter: Path) -> PeftModel:
    try:
        adapted = PeftModel.from_pretrained(model, adapter, is_trainable=True)
    except (ValueError, RuntimeError) as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise UserError(
            f"training.start_from: the adapter does not fit base_model.id: {cause}"
        ) from None
    fuse_lora(adapted)
    return adapted


def trainable_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
