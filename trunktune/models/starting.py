"""`training.start_from`: the model that a run continues, and what it hands down."""

import json
import shutil
from pathlib import Path
from typing import Any

from trunktune.config import Config, LoraSettings, TemplateConfig
from trunktune.errors import UserError
from trunktune.folders import MANIFEST, Folder, scratch_folder
from trunktune.models.stored import TunedModel, is_adapter
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.prompts.tokens import SEEN

_ADAPTER = ("adapter_config.json", "adapter_model.safetensors")
_TOKENIZER = ("tokenizer*", "*chat_template*", "*tokens*.json", "vocab.*", "merges.txt")


def open_start(folder: Path) -> TunedModel:
    """A stored model's folder, or any peft adapter's. What the latter was trained on is unknown."""
    if (folder / MANIFEST).exists() and Folder(folder).facts["kind"] == "TunedModel":
        return TunedModel(folder)
    if missing := [name for name in _ADAPTER if not (folder / name).is_file()]:
        raise UserError(
            f"training.start_from: {folder} has no {missing[0]}. Name an adapter's folder, as "
            "`export --adapter-only` writes it. A whole model goes in base_model.id."
        )
    copy = scratch_folder()
    for part, patterns in {"weights": _ADAPTER, "tokenizer": _TOKENIZER}.items():
        for file in (file for pattern in patterns for file in folder.glob(pattern)):
            if file.is_file():
                (copy / part).mkdir(exist_ok=True)
                shutil.copyfile(file, copy / part / file.name)
    (copy / SEEN).touch()
    return TunedModel.seal(copy, ancestors=[])


def inherit(config: Config, start: TunedModel, name: str) -> Config:
    """The config, with the starting model's base, template and adapter shape in their places."""
    base = config.base_model
    if stored := start.facts.get("base_model"):
        if stored["id"] != base.id:
            raise UserError(f"{name} was trained on {stored['id']}. Set base_model.id to that.")
        quantization = base.quantization or (config.training.lora and stored["quantization"])
        base = base.model_copy(
            update={"revision": stored["revision"], "quantization": quantization}
        )

    prompt = config.prompt
    if (start.tokenizer_folder / MANIFEST).exists():
        template = ChatTokenizer(start.tokenizer_folder).facts["settings"]
        _check_agreement("prompt", prompt, template, f"{name} hands down its template")
        # The template's file is not read again, and may be gone.
        prompt = prompt.model_copy(update=template | {"template": TemplateConfig().template})

    lora = config.training.lora
    if lora and is_adapter(start.weights):
        peft = json.loads((start.weights / _ADAPTER[0]).read_bytes())
        if peft.get("peft_type") != "LORA":
            raise UserError(f"training.start_from: {name} is no LoRA adapter. Name one that is.")
        shape = {"r": peft["r"], "alpha": peft["lora_alpha"], "dropout": peft["lora_dropout"]}
        # peft stores some settings in another form than they were given in.
        known = peft | (start.facts.get("training", {}).get("lora") or {}) | shape
        _check_agreement("training.lora", lora, known, f"{name}'s adapter is continued as it is")
        lora = LoraSettings(**shape | (lora.model_extra or {}))
    training = config.training.model_copy(update={"start_from": name, "lora": lora})
    return config.model_copy(update={"base_model": base, "prompt": prompt, "training": training})


def _check_agreement(section: str, given: Any, stored: dict[str, Any], reason: str) -> None:
    for key in given.model_fields_set & stored.keys():
        value = Path(given.template).name if key == "template" else getattr(given, key)
        if value != stored[key]:
            raise UserError(
                f"{section}.{key} differs from the starting model's {stored[key]!r:.80}, and "
                f"{reason}. Remove the key."
            )
