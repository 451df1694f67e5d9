"""Complete a config with its models' commits, and with what the starting model decides."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trunktune.config import Config, LoraSettings, SectionT, TemplateConfig
from trunktune.errors import UserError
from trunktune.models.adapter_kinds import adapter_settings, training_problem
from trunktune.models.identity import resolve_commit, saved_quantization
from trunktune.models.stored import TunedModel, adapter_damage, is_adapter
from trunktune.prompts.tokenizer import ChatTokenizer

logger = logging.getLogger(__name__)


def pin_revisions(config: Config) -> Config:
    """Replace each Hub branch by its commit, so that a stored adapter always finds its base."""

    def pin(section: SectionT, key: str, model_id: str | None, revision: str | None) -> SectionT:
        commit = resolve_commit(key, model_id, revision) if model_id else None
        return section.model_copy(update={"revision": commit})

    base = config.base_model
    base = pin(base, "base_model.id", base.id, base.revision)
    # Weights that were saved quantised stay so, whatever `base_model.quantization` says.
    if quantization := saved_quantization(base.id, base.revision, base.quantization):
        if config.training.lora is None:
            raise UserError(
                f"base_model.id: {base.id} has quantised weights, which cannot be trained. Keep "
                "training.lora, or name the original model."
            )
        if not find_spec("bitsandbytes"):
            raise UserError(
                f"base_model.id: {base.id} needs bitsandbytes: pip install bitsandbytes"
            )
        base = base.model_copy(update={"quantization": quantization})
    rewards = [pin(part, "rewards.model", part.model, part.revision) for part in config.rewards]
    return config.model_copy(update={"base_model": base, "rewards": rewards})


def inherit_from_start(config: Config, start: TunedModel, name: str) -> Config:
    """Return the config with the starting model's base, template and adapter shape."""
    base = config.base_model
    lora = config.training.lora
    if not start.is_foreign:
        stored = start.manifest.base_model
        if stored.id != base.id:
            raise UserError(f"{name} was trained on {stored.id}. Set base_model.id to that.")
        quantization = base.quantization or (stored.quantization if lora else None)
        base = base.model_copy(update={"revision": stored.revision, "quantization": quantization})
    if warning := start.check_base(base.id):
        logger.warning(f"{name}: {warning}")

    prompt = config.prompt
    if ChatTokenizer.is_in(start.tokenizer_folder):
        template = dict(ChatTokenizer(start.tokenizer_folder).manifest.settings)
        _check_unchanged("prompt", prompt, template, f"the template of {name} is reused")
        # The template's file is not read again, and may be gone.
        prompt = prompt.model_copy(update=template | {"template": TemplateConfig().template})

    if is_adapter(start.weights):
        if adapter_damage(start.weights):
            start.check_files()  # This raises the error, without hashing intact weights.
        if lora:
            lora = _inherit_lora(lora, start, name, is_quantised=bool(base.quantization))
    training = config.training.model_copy(update={"start_from": name, "lora": lora})
    return config.model_copy(update={"base_model": base, "prompt": prompt, "training": training})


def _inherit_lora(
    lora: LoraSettings, start: TunedModel, name: str, is_quantised: bool
) -> LoraSettings:
    peft = adapter_settings(start.weights)
    if peft.get("peft_type") != "LORA":
        raise UserError(f"training.start_from: {name} is not a LoRA adapter. Name one that is.")
    if problem := training_problem(peft, is_quantised):
        raise UserError(f"training.start_from: {name} cannot be continued: {problem}.")
    shape = {"r": peft["r"], "alpha": peft["lora_alpha"], "dropout": peft["lora_dropout"]}
    # peft stores some settings in another form than the one that they were configured in.
    configured = None if start.is_foreign else start.manifest.training.lora
    stored = peft | dict(configured or {}) | shape
    _check_unchanged("training.lora", lora, stored, f"{name}'s adapter is continued as it is")
    return LoraSettings(**shape | (lora.model_extra or {}))


def _check_unchanged(section_name: str, section: Any, stored: dict[str, Any], reason: str) -> None:
    """Refuse a key that the user set to another value than the starting model has."""
    for key in section.model_fields_set & stored.keys():
        value = Path(section.template).name if key == "template" else getattr(section, key)
        if value != stored[key]:
            raise UserError(
                f"{section_name}.{key} differs from the starting model's {stored[key]!r:.80}, but "
                f"{reason}. Remove the key."
            )
