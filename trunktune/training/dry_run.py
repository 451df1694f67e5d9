"""Check the options that a config passes on to transformers and peft, without loading weights.

There are three stages, which together take about a second. The options' types are checked against
the libraries' annotations, their layer names against a model without weights, and their values by
training a toy model.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, get_type_hints

import torch
from peft import LoraConfig
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    TrainerCallback,
    TrainingArguments,
)
from transformers.integrations import (
    get_available_reporting_integrations,
    get_reporting_integration_callbacks,
)

from trunktune.config import BaseModelConfig, TrainingConfig
from trunktune.errors import UserError, suggestion
from trunktune.models.adapter_kinds import initialization_problem, rewrites_base, training_problem
from trunktune.models.adapters import add_lora
from trunktune.models.hardware import choose_device
from trunktune.models.merging import merge_adapter
from trunktune.models.model_class import model_without_weights
from trunktune.models.stored import TunedModel, is_adapter
from trunktune.objectives.sft import CrossEntropy
from trunktune.runtime.local_files import scratch_folder
from trunktune.training.hyperparameters import learning_rate, lora_settings
from trunktune.training.trainer import TreeTrainer, training_arguments
from trunktune.tree.budget import Budget
from trunktune.tree.merge import Example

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
    "fsdp": "training.sharding",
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
    *("deepspeed", "use_liger_kernel", "push_to_hub"),
    *("save_total_limit", "save_only_model", "ignore_data_skip", "resume_from_checkpoint"),
}
_NON_NEGATIVE = ("weight_decay", "adam_epsilon", "warmup_steps", "neftune_noise_alpha")
_MAX_NUMBER = 1e15

_TOY_HIDDEN_SIZE = 64
# These LoRA options refer to parts of the real model, which the toy model lacks.
_LAYER_OPTIONS = (
    *("target_modules", "exclude_modules", "modules_to_save", "target_parameters", "use_bdlora"),
    *("layers_to_transform", "layers_pattern", "rank_pattern", "alpha_pattern"),
    *("trainable_token_indices", "ensure_weight_tying", "optim_target_modules"),
)
# Arguments with these prefixes are slow, or have effects outside the trainer, so are never run.
_NEVER_RUN = ("report_to", "torch_compile", "full_determinism", "ddp_", "enable_jit", "debug")
# Arguments with these prefixes mean the same on every machine.
_PORTABLE = ("lr_scheduler_", "warmup_", "weight_decay", "adam_", "max_grad_norm", "metric_for_")


def check_option_types(training: TrainingConfig) -> None:
    """Refuse options that are unknown, unsupported or of the wrong type."""
    _check_section("training.arguments", training.arguments, TrainingArguments)
    if training.lora and training.lora.model_extra:
        _check_section("training.lora", training.lora.model_extra, LoraConfig, ("alpha", "dropout"))


def dry_run(
    base: BaseModelConfig,
    training: TrainingConfig,
    start: TunedModel | None = None,
    is_remote: bool = False,
) -> None:
    """Check the options' layer names against the model, and try their values on a toy model.

    A remote step has other hardware and libraries, so only portable arguments are tried for it.
    """
    continues_adapter = start is not None and is_adapter(start.weights)
    if training.lora and training.lora.model_extra and not continues_adapter:
        _try_lora(base, lora_settings(training) or {})
    if training.arguments:
        _check_report_to(training.arguments.get("report_to"), is_remote)
        _try_arguments(training, "cpu" if is_remote else base.device, is_remote)


def _check_section(
    section: str, options: Mapping[str, Any], config_class: type, our_keys: Sequence[str] = ()
) -> None:
    annotations = {field.name: field.type for field in fields(config_class)}
    for name, value in options.items():
        if name in _SET_ELSEWHERE:
            raise UserError(f"{section}.{name}: set {_SET_ELSEWHERE[name]} instead.")
        if name in _UNSUPPORTED:
            raise UserError(f"{section}.{name} is not supported by this trainer. Remove it.")
        if name not in annotations:
            allowed = {*annotations, *our_keys} - set(_SET_ELSEWHERE) - _UNSUPPORTED
            raise UserError(f"{section}: unknown key '{name}'. {suggestion(name, allowed)}")
        annotation: Any = annotations[name]
        if name == "init_lora_weights":  # peft's annotation leaves out some names that it accepts.
            annotation = bool | str
        elif isinstance(annotation, str):
            annotation = get_type_hints(config_class)[name]
        if problem := _value_problem(name, value, annotation):
            raise UserError(f"{section}.{name}: {value!r} is not a valid value. {problem}.")


def _value_problem(name: str, value: Any, annotation: Any) -> str | None:
    """Return what is wrong with an option's value, if anything.

    Neither library checks or converts types, so both would take the string "false" for true.
    """
    if value is None:
        return None
    try:
        parsed = TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        return error.errors()[0]["msg"]
    except PydanticUserError:  # The type is one of the library's classes. The dry run tries it.
        return None
    if is_dataclass(parsed):
        return None
    converted_string = _count_strings(value) > _count_strings(parsed)
    converted_bool = isinstance(value, bool) and not isinstance(parsed, bool)
    if converted_string or converted_bool:
        return f"If you mean {json.dumps(parsed)}, write that"
    if isinstance(value, int | float) and not abs(value) <= _MAX_NUMBER:  # NaN fails this too.
        return "It must be a finite number of a sensible size"
    if name in _NON_NEGATIVE and value < 0:
        return "It must not be negative"
    return None


def _count_strings(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return sum(map(_count_strings, value))
    return int(isinstance(value, str))


def _try_lora(base: BaseModelConfig, settings: dict[str, Any]) -> None:
    is_quantized = bool(base.quantization)
    if problem := initialization_problem(settings) or training_problem(settings, is_quantized):
        raise UserError(f"training.lora: {problem}. Remove that key.")
    _check_layer_names(base, settings)
    toy_settings = {key: value for key, value in settings.items() if key not in _LAYER_OPTIONS}
    with _as_user_error("training.lora"):
        model = add_lora(_toy_model(), (), **toy_settings | {"r": 2})
        ids = torch.arange(4)[None]
        model(input_ids=ids, labels=ids).loss.backward()
        model.save_pretrained(scratch_folder(), save_embedding_layers=False)
        merge_adapter(model)


def _check_layer_names(base: BaseModelConfig, settings: dict[str, Any]) -> None:
    """Add the adapter to the real architecture on the meta device, where it takes no memory."""
    try:
        model = model_without_weights(base)
    except (UserError, OSError, ValueError, ImportError, RuntimeError):
        return  # Loading the model later will either report this error or check the names.
    if rewrites_base(settings):  # Such an initialisation needs real weights.
        settings = settings | {"init_lora_weights": True, "kasa_config": None}
    with torch.device("meta"):
        add_lora(model, (), **settings)


def _check_report_to(report_to: str | list[str] | None, is_remote: bool) -> None:
    if isinstance(report_to, str):
        report_to = [report_to]
    trackers = [name for name in report_to or [] if name not in ("none", "all")]
    with _as_user_error("training.arguments.report_to"):
        get_reporting_integration_callbacks(trackers)
    missing = set(trackers) - set(get_available_reporting_integrations())
    if missing and not is_remote:
        raise UserError(f"training.arguments.report_to: install {min(missing)}, or remove it.")


def _try_arguments(training: TrainingConfig, device_name: str, is_remote: bool) -> None:
    """Train and validate the toy model for two steps with the user's `training.arguments`."""
    arguments = {
        key: value
        for key, value in training.arguments.items()
        if not key.startswith(_NEVER_RUN) and (key.startswith(_PORTABLE) or not is_remote)
    }
    if arguments.get("optim_target_modules"):
        arguments["optim_target_modules"] = "all-linear"
    defaults = {
        "output_dir": scratch_folder(),
        # Some schedules fail if the warm-up ends on the last step, which is unlikely for this one.
        "max_steps": training.max_steps or 1_000_003,
        "learning_rate": min(learning_rate(training, _TOY_HIDDEN_SIZE), 0.1),
        "eval_strategy": "steps",
        "eval_steps": 1,
    }
    device = choose_device(device_name)
    records = [[Example.of([1, 2], [3, 4])]]
    loss = CrossEntropy(training, policy=None)  # type: ignore[arg-type]  # It uses no policy.
    with _as_user_error(f"training.arguments ({', '.join(arguments)})"):
        args = training_arguments(device, torch.float32, **defaults | arguments)
        trainer = TreeTrainer(_toy_model(), args, loss, records, records, 1, Budget(64, 64, False))
        trainer.add_callback(_StopAfterTwoSteps())
        trainer.train()


def _toy_model() -> Any:
    config = LlamaConfig(
        vocab_size=8,
        num_hidden_layers=1,
        hidden_size=_TOY_HIDDEN_SIZE,
        intermediate_size=_TOY_HIDDEN_SIZE,
        num_attention_heads=2,
        attention_bias=True,
        mlp_bias=True,
    )
    return AutoModelForCausalLM.from_config(config)


class _StopAfterTwoSteps(TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop |= state.global_step >= 2


@contextmanager
def _as_user_error(key: str) -> Iterator[None]:
    """Report any failure as a problem in `key`, since the toy model trains with our defaults."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) and str(error).startswith(key):
            raise
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"{key}: a dry run with these settings failed. Fix or remove them. "
            f"{type(error).__name__}: {cause}"
        ) from None
