"""The config's training section as settings for transformers and peft."""

import math
from collections.abc import Iterable
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

from trunktune.config import Config, TrainingConfig
from trunktune.errors import UserError, suggestion

DEFAULT_EPOCHS = 2
LORA_LEARNING_RATE = 2e-3
FULL_LEARNING_RATE = 2e-4
MEASURED_WIDTH = 576  # The hidden size at which those two were chosen; see docs/results.md.
ALIGNMENT_RATE_FACTOR = 0.1  # DPO and RLHF are meant to stay near the model that they start from.

_SET_ELSEWHERE = {
    "per_device_train_batch_size": "training.batch_size",
    "gradient_accumulation_steps": "training.batch_size (steps are split to fit memory)",
    "auto_find_batch_size": "training.token_budget",
    "num_train_epochs": "training.epochs",
    "max_steps": "training.max_steps",
    "learning_rate": "training.learning_rate",
    "eval_strategy": "training.validation_steps",
    "eval_steps": "training.validation_steps",
    "gradient_checkpointing": "training.activation_checkpointing",
    "activation_checkpointing": "training.activation_checkpointing",
    "bf16": "base_model.precision",
    "fp16": "base_model.precision",
    "use_cpu": "base_model.device",
    "seed": "seed",
    "save_strategy": "training.checkpoint_steps",
    "save_steps": "training.checkpoint_steps",
    "load_best_model_at_end": "training.keep_best",
    "hub_token": "the environment variable HF_TOKEN, which is not recorded",
    "lora_alpha": "training.lora.alpha",
    "lora_dropout": "training.lora.dropout",
}
# The trainer makes its own batches, loss and logs, so these would be ignored or would break it.
_UNSUPPORTED = {
    *("output_dir", "logging_steps", "logging_strategy", "label_smoothing_factor"),
    *("train_sampling_strategy", "dataloader_drop_last", "dataloader_num_workers", "data_seed"),
    *("deepspeed", "fsdp", "use_liger_kernel", "push_to_hub"),
    *("save_total_limit", "save_only_model", "ignore_data_skip", "resume_from_checkpoint"),
}


def check_settings(config: Config) -> None:
    """Check what passes through by name. The libraries load only if there is something to check."""
    training = config.training
    if training.arguments:
        from transformers import TrainingArguments

        _check_names("training.arguments", training.arguments, TrainingArguments)
    if training.lora and training.lora.model_extra:
        from peft import LoraConfig

        _check_names("training.lora", training.lora.model_extra, LoraConfig, "alpha", "dropout")
    if config.base_model.quantization and not find_spec("bitsandbytes"):
        raise UserError("base_model.quantization needs bitsandbytes: pip install bitsandbytes")


def _check_names(section: str, names: Iterable[str], kind: type, *ours: str) -> None:
    known = {field.name for field in fields(kind)} | set(ours)
    for name in names:
        if name in _SET_ELSEWHERE:
            raise UserError(f"{section}.{name}: set {_SET_ELSEWHERE[name]} instead.")
        if name in _UNSUPPORTED:
            raise UserError(f"{section}.{name} is not supported by this trainer. Remove it.")
        if name not in known:
            offered = known - set(_SET_ELSEWHERE) - _UNSUPPORTED
            raise UserError(f"{section}: unknown key '{name}'. {suggestion(name, offered)}")


def lora_settings(training: TrainingConfig) -> dict[str, Any] | None:
    if training.lora is None:
        return None
    settings = training.lora.model_dump()
    return {
        "lora_alpha": settings.pop("alpha"),
        "lora_dropout": settings.pop("dropout"),
        **settings,
    }


def learning_rate(training: TrainingConfig, width: int) -> float:
    """Adam moves each weight by about the rate, so a wider layer's output moves further."""
    rate = LORA_LEARNING_RATE if training.lora else FULL_LEARNING_RATE
    if training.objective != "sft":
        rate *= ALIGNMENT_RATE_FACTOR
    return training.learning_rate or rate * min(1, MEASURED_WIDTH / width)


def trainer_settings(training: TrainingConfig, records: int, validates: bool) -> dict[str, Any]:
    steps_per_epoch = math.ceil(records / training.batch_size)
    steps = training.max_steps or math.ceil((training.epochs or DEFAULT_EPOCHS) * steps_per_epoch)
    return {
        "max_steps": steps,
        "warmup_steps": steps // 20,
        "eval_strategy": "steps" if validates else "no",
        "eval_steps": training.validation_steps or max(math.ceil(steps / 4), 10),
        **training.arguments,
    }
