"""What an export records about itself, and what it carries of the stored model."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from trunktune.artifacts import MANIFEST, Artifact, Stored
from trunktune.config import Precision
from trunktune.config.section import VERBATIM
from trunktune.data.leakage import PromptHashRule
from trunktune.errors import UserError
from trunktune.models.adapter_keys import Nesting
from trunktune.models.cascade import EXAMPLES_FILE, Cascade
from trunktune.models.fingerprint import Fingerprint
from trunktune.models.novelty import FAMILIAR_FILE
from trunktune.models.stored import TunedModel, is_adapter, weights_digest
from trunktune.prompts.tokenizer import TokenizerManifest
from trunktune.prompts.tokens import SEEN_PROMPTS_FILE
from trunktune.runtime.local_files import scratch_folder

CheckResult = Literal["passed", "failed", "not run"]

CARRIED_FILES = {
    SEEN_PROMPTS_FILE: SEEN_PROMPTS_FILE,
    # Servers take every `.safetensors` file in a folder for weights.
    FAMILIAR_FILE: "familiar.tensors",
}
"""The files beside a stored model's weights that an export carries, with their names there."""

CASCADE_FILES = {MANIFEST: "cascade.json", EXAMPLES_FILE: "cascade_examples.jsonl"}
"""Likewise for the files of a version's `Cascade`."""

_PRIVATE_FIELDS = {
    *("training", "history", "ancestors", "start_digest", "records", "omissions"),
    "export_location",
}
"""An export may be published, so it leaves these out. Every other field of the manifest travels."""


class ModelDescription(Stored):
    """What it takes to answer with an export's weights as the stored model did.

    `manifest` is the stored model's, without its private fields. Its base model has an empty `id`
    if the weights are merged, or if it was a local folder, which `adapter_config.json` names.
    `precision` is the one that it was trained in.
    """

    manifest: dict[str, Any]
    tokenizer: TokenizerManifest
    token_limit: int
    precision: Precision


class ExportManifest(Stored):
    """What an export records about itself.

    `agrees` is true only if the `check` passed. `complete` is false while files are being moved
    into place. Only an exported adapter has a `base_fingerprint` or a `nesting`. `gguf` is the
    number type of a GGUF file. Release 9120280 and those before it stored no `check`, `files` or
    `description`.
    """

    model: str
    version: str
    agrees: bool
    check: CheckResult | None = None
    complete: bool
    base_fingerprint: Fingerprint | None = None
    nesting: Nesting | None = None
    gguf: str | None = None
    prompt_rules: list[PromptHashRule] = []
    """The rules by which the prompts in `seen.txt` were hashed."""
    files: list[str] | None = None
    """The files that belong to the export. Everything else in its folder is the user's."""
    description: ModelDescription | None = None
    """A GGUF export has none."""


class Export(Artifact[ExportManifest]):
    """A Hugging Face folder, or a folder with a GGUF file. Its manifest marks it as replaceable."""

    MANIFEST_TYPE = ExportManifest


def carried_files(model: TunedModel, is_gguf: bool) -> dict[str, Path]:
    """Return the model's files that its export carries, by their names there.

    `Model` cannot open a GGUF export, so that gets none of the files that only answering needs.
    """
    names = [SEEN_PROMPTS_FILE] if is_gguf else CARRIED_FILES
    return {
        CARRIED_FILES[name]: model.path / name
        for name in names
        if name == SEEN_PROMPTS_FILE or (model.path / name).is_file()
    }


def restore_carried_files(export: Export, stored_folder: Path) -> None:
    for name, exported_name in CARRIED_FILES.items():
        if exported_name in (export.manifest.files or ()):
            shutil.copyfile(export.path / exported_name, stored_folder / name)


def cascade_files(cascade: Cascade) -> dict[str, Path]:
    """Return the cascade's files by their names in an export."""
    paths = {exported: cascade.path / name for name, exported in CASCADE_FILES.items()}
    return {exported: path for exported, path in paths.items() if path.is_file()}


def carried_cascade(export: Export) -> Cascade | None:
    files = export.manifest.files or ()
    if CASCADE_FILES[MANIFEST] not in files:
        return None
    folder = scratch_folder()
    for name, exported_name in CASCADE_FILES.items():
        if exported_name in files:
            shutil.copyfile(export.path / exported_name, folder / name)
    with suppress(ValueError, KeyError, TypeError):
        if (cascade := Cascade(folder)).manifest.rival.endpoint:
            return cascade
    raise UserError(f"The export's {CASCADE_FILES[MANIFEST]} is damaged. Copy it again.")


def describe(model: TunedModel, folder: Path, token_limit: int) -> ModelDescription:
    """Describe the model whose weights were just exported to the folder."""
    manifest = model.manifest
    base = manifest.base_model
    if not is_adapter(folder):
        base = base.model_copy(update={"id": "", "revision": None, "quantization": None})
    elif manifest.base_fingerprint or Path(base.id).is_absolute():
        base = base.model_copy(update={"id": ""})
    without_data_text = {"opening": "", "closing": "", "system": manifest.task_system_text}
    exported = manifest.model_copy(
        update={
            "base_model": base,
            "base_fingerprint": manifest.base_fingerprint if is_adapter(folder) else None,
            "weights_digest": weights_digest(folder),
            "frame": manifest.frame and manifest.frame.model_copy(update=without_data_text),
        }
    )
    return ModelDescription(
        manifest=exported.model_dump(exclude=_PRIVATE_FIELDS, context=VERBATIM),
        tokenizer=model.format.tokenizer.manifest.model_copy(update={"notes": []}),
        token_limit=token_limit,
        precision=manifest.history.precision,
    )
