"""Open a stored model or a Hugging Face export, from a folder or a URL, to answer with it."""

import logging
import shutil
from pathlib import Path

from trunktune.artifacts import MANIFEST
from trunktune.config import TrainingConfig
from trunktune.data.addresses import is_url, without_query
from trunktune.errors import UserError, abbreviated_list
from trunktune.models.adapter_keys import move_keys
from trunktune.models.adapter_kinds import adapter_settings
from trunktune.models.exported import (
    Export,
    ExportManifest,
    ModelDescription,
    restore_carried_files,
)
from trunktune.models.fingerprint import model_damage
from trunktune.models.stored import (
    History,
    ModelManifest,
    TunedModel,
    adapter_damage,
    is_adapter,
    weights_digest,
)
from trunktune.prompts.template_fixes import without_serving_part
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.runtime.buckets import open_filesystem
from trunktune.runtime.local_files import scratch_folder

logger = logging.getLogger(__name__)

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_TEMPLATE_FILE = "chat_template.jinja"


def open_model(location: str, trust_remote_code: bool) -> tuple[TunedModel, Export | None]:
    """Return the model in a stored model's layout, and the export that it is from, if any."""
    name = without_query(location) if is_url(location) else location
    folder = _download(location, name) if is_url(location) else Path(location).expanduser()
    if not _holds_export(folder, name):
        return TunedModel(folder), None
    export = Export(folder.resolve())
    description = _description_of(export.manifest, name)
    _check_files(export, name)
    manifest = _stored_manifest(export, description, name)
    if manifest.base_model.trust_remote_code and not trust_remote_code:
        raise UserError(
            f"{name} runs code that came with its base model. If you trust it, pass "
            "trust_remote_code=True."
        )
    if export.manifest.check == "failed":
        logger.warning(f"{name} failed its check, so its answers may not be the evaluated ones.")
    return _in_stored_layout(export, description, manifest), export


def _holds_export(folder: Path, name: str) -> bool:
    """Tell an export from a stored model, and refuse a folder that is neither."""
    try:
        if Export.is_in(folder):
            return True
        if TunedModel.is_in(folder):
            return False
    except (ValueError, KeyError, TypeError):
        raise UserError(f"The {MANIFEST} in {name} is damaged. Copy it again.") from None
    raise UserError(
        f"{name} is not a stored model or an export. Name the folder that `train` or `export` "
        f"wrote, with its {MANIFEST}, or an adapter artifact's `files`."
    )


def _download(url: str, name: str) -> Path:
    """Fetch a stored model, or an export without the user's files beside it."""
    folder = scratch_folder()
    try:
        filesystem, root = open_filesystem(url)
        root = root.rstrip("/")
        if filesystem.exists(f"{root}/{MANIFEST}"):
            filesystem.get_file(f"{root}/{MANIFEST}", str(folder / MANIFEST))
        if _holds_export(folder, name):
            manifest = Export(folder).manifest
            _description_of(manifest, name)
            for file in _listed_files(manifest):
                filesystem.get_file(f"{root}/{file}", str(folder / file))
        else:
            filesystem.get(f"{root}/", f"{folder}/", recursive=True)
    except (ImportError, ValueError, OSError) as error:
        raise UserError(f"Cannot download {name}: {type(error).__name__}: {error}") from None
    return folder


def _listed_files(manifest: ExportManifest) -> list[str]:
    """Return the export's files, apart from the manifest and the card, which people edit."""
    names = [Path(file).name for file in manifest.files or ()]  # No entry may lead elsewhere.
    return [name for name in names if name not in (MANIFEST, "README.md")]


def _description_of(manifest: ExportManifest, name: str) -> ModelDescription:
    if manifest.gguf:
        raise UserError(
            f"{name} is a GGUF export, which is for llama.cpp and Ollama. To open it here, export "
            "that version without --format gguf."
        )
    if not manifest.complete:
        raise UserError(
            f"{name} is still being written, or its export was interrupted. Try again, or else "
            "export it again."
        )
    if manifest.description is None:
        raise UserError(
            f"{name} was exported by an earlier release, without a record of how its prompts are "
            f"made. Export it again, with `trunktune export --version {manifest.version}`."
        )
    return manifest.description


def _check_files(export: Export, name: str) -> None:
    folder = export.path
    missing = [file for file in _listed_files(export.manifest) if not (folder / file).is_file()]
    if missing:
        damage: str | None = f"it lacks {abbreviated_list(missing)}"
    else:
        damage = adapter_damage(folder) if is_adapter(folder) else model_damage(folder)
    if damage:
        raise UserError(f"{name} is damaged: {damage}. Copy the whole export, or export it again.")


def _stored_manifest(export: Export, description: ModelDescription, name: str) -> ModelManifest:
    """Return the stored model's manifest, with a blank record of its training."""
    history = History(
        losses=[],
        step_seconds=[],
        examples=0,
        measures={},
        watched="",
        validation=[],
        kept_step=0,
        processes=0,
        precision=description.precision,
        resumed_from_step=0,
    )
    blank = {"training": TrainingConfig(), "history": history, "ancestors": []}
    manifest = ModelManifest.model_validate(
        description.manifest | blank | {"export_location": name}
    )
    if manifest.base_model.id:
        return manifest
    base = _local_base(export, name) if is_adapter(export.path) else export.path
    base_model = manifest.base_model.model_copy(update={"id": str(base)})
    return manifest.model_copy(update={"base_model": base_model})


def _local_base(export: Export, name: str) -> Path:
    """Return the folder of an exported adapter's base, from where peft reads it too."""
    folder = Path(adapter_settings(export.path).get("base_model_name_or_path") or "").resolve()
    fingerprint = export.manifest.base_fingerprint
    if problem := fingerprint.difference(folder) if fingerprint else model_damage(folder):
        raise UserError(
            f"{name} is an adapter, and the base model that it was trained on is not in {folder}: "
            f"{problem}. Set base_model_name_or_path in its adapter_config.json to the folder of "
            "that model, or export it without --adapter-only."
        )
    return folder


def _in_stored_layout(
    export: Export, description: ModelDescription, manifest: ModelManifest
) -> TunedModel:
    folder = scratch_folder()
    restore_carried_files(export, folder)
    _restore_tokenizer(export, description, folder / "tokenizer")
    model = TunedModel.seal(folder, manifest)
    model.weights.mkdir()
    place = shutil.copyfile if is_adapter(export.path) else _link
    for file in _listed_files(export.manifest):
        place(export.path / file, model.weights / file)
    if nesting := export.manifest.nesting:
        model.check_files()  # Renaming the keys changes the hash.
        move_keys(model.weights, nesting.served, nesting.trained)
        renamed = manifest.model_copy(update={"weights_digest": weights_digest(model.weights)})
        return TunedModel.seal(folder, renamed)
    return model


def _restore_tokenizer(export: Export, description: ModelDescription, folder: Path) -> None:
    """Write the tokenizer with the trained template, without the part that rewrites requests."""
    folder.mkdir()
    for file in _TOKENIZER_FILES:
        shutil.copyfile(export.path / file, folder / file)
    template = (export.path / _TEMPLATE_FILE).read_text(encoding="utf-8")
    (folder / _TEMPLATE_FILE).write_bytes(without_serving_part(template).encode())
    ChatTokenizer.seal(folder, description.tokenizer)


def _link(source: Path, target: Path) -> None:
    try:
        target.symlink_to(source)
    except OSError:  # Windows lets only some users make links.
        shutil.copyfile(source, target)
