"""Pin down which base model a config means, without loading it."""

import hashlib
from pathlib import Path

from trunktune.config import BaseModelConfig
from trunktune.errors import UserError


def pin_revision(model: BaseModelConfig) -> BaseModelConfig:
    """A Hub branch becomes its commit, so that a stored adapter always finds its own base."""
    if (folder := Path(model.id)).is_dir():
        if not (folder / "config.json").is_file():
            raise UserError(f"base_model.id: {folder} has no config.json. Name a model's folder.")
        return model

    from httpx2 import HTTPError
    from huggingface_hub import hf_hub_download

    try:
        config = hf_hub_download(model.id, "config.json", revision=model.revision)
    except (OSError, ValueError, HTTPError) as error:
        raise UserError(
            f"base_model.id: '{model.id}' is no folder here, and the Hub did not give it "
            f"({type(error).__name__}). Check the id and base_model.revision; for a private or "
            "gated model, set HF_TOKEN."
        ) from None
    return model.model_copy(update={"revision": Path(config).parent.name})


def folder_stamp(model_id: str) -> str:
    """Changes when a local model's files do. Hashing gigabytes on every run would be too slow."""
    files = sorted(Path(model_id).iterdir()) if Path(model_id).is_dir() else []
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16] if stamps else ""
