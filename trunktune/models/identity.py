"""Pin down exactly which model a config names, without loading it."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from httpx2 import HTTPError
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from trunktune.errors import UserError

DEQUANTIZED_ON_LOAD = ("mxfp4", "fp8")


def resolve_commit(config_key: str, model_id: str, revision: str | None) -> str | None:
    """Return the commit that a Hub model's revision points to. A local model keeps `revision`."""
    folder = Path(model_id)
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"{config_key}: {folder} has no config.json. Name a model's folder.")
        return revision

    try:
        config_file = hf_hub_download(model_id, "config.json", revision=revision)
    except (OSError, ValueError, HTTPError) as error:
        raise UserError(
            f"{config_key}: there is no folder here named '{model_id}', and it could not be "
            f"downloaded from the Hub ({type(error).__name__}). Check the id and its revision. "
            "For a private or gated model, set HF_TOKEN."
        ) from None
    return Path(config_file).parent.name  # The Hub's cache names each snapshot by its commit.


def find_model_file(model_id: str, commit: str | None, name: str) -> Path | None:
    """Return a file of a local or a Hub model, or None if the model has none of that name."""
    if Path(model_id).is_dir():
        file = Path(model_id, name)
        return file if file.is_file() else None
    try:
        return Path(hf_hub_download(model_id, name, revision=commit))
    except EntryNotFoundError:
        return None


def saved_quantization(
    model_id: str, commit: str | None, requested: str | None = None
) -> Literal["4bit", "8bit"] | None:
    """Return the bitsandbytes quantisation that a base model was saved with, if any.

    Refuse weights that cannot be trained, or that cannot be given the `requested` quantisation.
    """
    if Path(model_id).is_dir():
        config_file = Path(model_id, "config.json")
    else:
        config_file = Path(hf_hub_download(model_id, "config.json", revision=commit))
    try:
        settings = json.loads(config_file.read_bytes()).get("quantization_config")
    except ValueError as error:
        raise UserError(
            f"base_model.id: the config.json of {model_id} is damaged: {error}"
        ) from None
    if not settings:
        return None
    method = settings.get("quant_method", "bitsandbytes")
    if method in DEQUANTIZED_ON_LOAD:
        if requested:
            raise UserError(
                f"base_model.quantization: {model_id} is stored in {method}, which is unpacked as "
                f"it loads and cannot become {requested}. Remove that key, or name the model's "
                "bfloat16 release."
            )
        return None
    if method != "bitsandbytes":
        raise UserError(
            f"base_model.id: {model_id} is quantised with {method}, so no adapter can be merged "
            "into it. Name the original model, and set base_model.quantization to 4bit."
        )
    return "4bit" if settings.get("load_in_4bit") else "8bit"


def folder_stamp(model_id: str) -> str:
    """Return a string that changes when a local model's files do, or "" for a Hub model.

    It reads only names, sizes and times, since hashing gigabytes on every run would be too slow.
    """
    folder = Path(model_id)
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    if not files:
        return ""
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
