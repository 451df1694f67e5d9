"""The config's training section as settings for transformers and peft."""

import math
from typing import Any

from trunktune.config import TrainingConfig
from trunktune.objectives import OBJECTIVES

DEFAULT_EPOCHS = 2
LORA_LEARNING_RATE = 2e-3
FULL_LEARNING_RATE = 2e-4
MEASURED_WIDTH = 576  # The hidden size at which those two were chosen; see docs/results.md.
NO_VALIDATION = (
    "training.keep_best and training.patience need validation records. Raise "
    "data.validation_fraction and training.validation_records."
)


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
    rate *= OBJECTIVES[training.objective].rate_factor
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
