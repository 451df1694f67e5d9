"""Write a Hugging Face folder that also works in other programs and library versions."""

import logging
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars
from transformers import GenerationConfig

from trunktune.artifacts import MANIFEST
from trunktune.config import BaseModelConfig
from trunktune.export.destination import BASE_FILE_NAMES
from trunktune.export.older_readers import add_settings_for_older_readers
from trunktune.models.adapter_keys import Nesting, move_keys
from trunktune.models.loading import load_tuned
from trunktune.models.memory_budget import explain_out_of_memory
from trunktune.models.model_class import load_config, model_without_weights
from trunktune.models.stored import ModelSpec, StoredBase

logger = logging.getLogger(__name__)


def write_folder(
    spec: ModelSpec, folder: Path, adapter_only: bool, answer_tokens: int, template: str
) -> None:
    """Write the tokenizer, the merged weights or the adapter, and the generation settings."""
    assert spec.weights
    folder.mkdir()
    _copy_files(spec.format.tokenizer.path, folder)
    if adapter_only:
        _copy_files(spec.weights, folder)
    (folder / "chat_template.jinja").write_bytes(template.encode())

    if not adapter_only:
        with explain_out_of_memory():
            load_tuned(spec.base, spec.weights, dequantize=True).save_pretrained(folder)
    elif nesting := find_nesting(spec.base):
        move_keys(folder, nesting.trained, nesting.served)

    # The base model's settings are not copied, because the model was evaluated without sampling
    # or a repetition penalty.
    stops = spec.format.stop_ids
    GenerationConfig(
        do_sample=False, eos_token_id=stops, pad_token_id=stops[0], max_new_tokens=answer_tokens
    ).save_pretrained(folder)
    add_settings_for_older_readers(folder)


def copy_base_files(base: StoredBase, folder: Path) -> None:
    """Copy the base model's `tokenizer.model` and processor settings, if it has any."""
    source = Path(base.id)
    if not source.is_absolute():
        try:
            with disable_progress_bars():  # These files are small, and most models have none.
                download = snapshot_download(
                    base.id, revision=base.revision, allow_patterns=list(BASE_FILE_NAMES)
                )
            source = Path(download)
        except OSError as error:
            logger.warning(
                f"The export lacks any tokenizer.model or processor files of {base.id}, because "
                f"the download failed: {error}"
            )
    for pattern in BASE_FILE_NAMES:
        for file in source.glob(pattern):
            shutil.copyfile(file, folder / file.name)


def find_nesting(base: BaseModelConfig) -> Nesting | None:
    """Return where the decoder sits in the trained class and in the class that a server loads.

    Return None if they are the same. They differ if a multimodal model's text part was trained.
    """
    config = load_config(base)
    class_name = config.architectures[0] if config.architectures else ""
    is_text_only = config.get_text_config() is config
    if is_text_only or not hasattr(transformers, class_name):
        return None
    with torch.device("meta"):
        served = getattr(transformers, class_name)(config)
    trained_path = _decoder_path(model_without_weights(base))
    served_path = _decoder_path(served)
    if trained_path == served_path:
        return None
    return Nesting(trained=trained_path, served=served_path, served_class=class_name)


def _copy_files(source: Path, folder: Path) -> None:
    for file in source.iterdir():
        if file.is_file() and file.name != MANIFEST:
            shutil.copyfile(file, folder / file.name)


def _decoder_path(model: Any) -> str:
    """Return the dotted name of the module that holds the input embeddings."""
    embeddings = model.get_input_embeddings()
    path: str = next(name for name, module in model.named_modules() if module is embeddings)
    return path.rpartition(".")[0]
