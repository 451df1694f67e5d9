"""Export a version from the model registry."""

from collections.abc import Mapping
from typing import Any

from zenml.models import ModelVersionResponse

from trunktune.config import Device
from trunktune.export.agreement import Agreement
from trunktune.export.card import Lineage
from trunktune.export.folder import export
from trunktune.export.overlap import check_no_overlap
from zenml_glue.export_safety import overlapping_base_models
from zenml_glue.manifests import data_files_of
from zenml_glue.registry import adapter_of, cascade_of
from zenml_glue.uploads import share_credentials
from zenml_glue.version_settings import training_records


def export_version(
    version: ModelVersionResponse,
    destination: str,
    device: Device,
    adapter_only: bool = False,
    results: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
    gguf: str | None = None,
) -> Agreement:
    """Write a version to a folder or a URL, and return the result of the export's check.

    The model card shows the scores and the verdict from the version's metadata. A run that has
    not recorded them yet passes them as `results`.
    """
    adapter = adapter_of(version)
    prompts = version.get_artifact("prompts")
    assert prompts
    metadata: Mapping[str, Any] = results or version.run_metadata
    lineage = Lineage(
        name=version.model.name,
        version=str(version.name),
        run_id=str(adapter.run.id),
        scores=metadata.get("metrics", {}),
        verdict=metadata.get("verdict", {}).get("reason", ""),
        records=training_records(version),
        data_files=data_files_of(version),
    )
    share_credentials([destination])
    check_no_overlap(destination, overlapping_base_models(destination))
    return export(
        adapter.load(),
        prompts.load(),
        lineage,
        destination,
        device,
        adapter_only,
        force=force,
        gguf=gguf,
        cascade=cascade_of(version),
    )
