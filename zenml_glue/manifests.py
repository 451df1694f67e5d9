"""Look into a stored artifact without loading it, which from a remote store copies it whole."""

from pathlib import Path

from zenml.models import ArtifactVersionResponse, ModelVersionResponse

from trunktune.artifacts import MANIFEST
from trunktune.data.provenance import FileRead
from trunktune.data.records import Records
from trunktune.models.stored import ModelManifest, TunedModel
from trunktune.runtime.local_files import scratch_folder
from zenml_glue.private import artifact_store_of


def manifest_of(adapter: ArtifactVersionResponse) -> ModelManifest:
    return TunedModel(_folder_with_manifest(adapter)).manifest


def data_files_of(version: ModelVersionResponse) -> list[FileRead]:
    """Return the files that the version's own run read. Its weights may be an earlier run's."""
    dataset = version.get_artifact("dataset")
    if dataset is None:
        return []
    try:
        return Records(_folder_with_manifest(dataset)).manifest.files
    except FileNotFoundError:  # A user may have deleted the records, which no command needs.
        return []


def needs_its_base_model(adapter: ArtifactVersionResponse) -> bool:
    """Return whether the stored model is an adapter that has no copy of its base with it."""
    store = artifact_store_of(adapter)
    is_adapter = store.exists(f"{adapter.uri}/files/weights/adapter_config.json")
    return is_adapter and not store.exists(f"{adapter.uri}/files/base")


def _folder_with_manifest(artifact: ArtifactVersionResponse) -> Path:
    folder = scratch_folder()
    with artifact_store_of(artifact).open(f"{artifact.uri}/files/{MANIFEST}", "rb") as file:
        (folder / MANIFEST).write_bytes(file.read())
    return folder
