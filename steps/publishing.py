"""Hand a stored version to whoever serves it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from zenml.models import ModelVersionResponse

from steps.registry import adapter_of
from trunktune.config import Device

if TYPE_CHECKING:
    from trunktune.export.check import Check


def export_version(
    version: ModelVersionResponse, output: Path, device: Device, adapter_only: bool = False
) -> "Check":
    from trunktune.export.card import Lineage
    from trunktune.export.folder import export

    adapter, prompts = adapter_of(version), version.get_artifact("prompts")
    assert prompts
    facts: dict[str, Any] = version.run_metadata
    lineage = Lineage(
        name=version.model.name,
        version=version.name,
        run_id=str(adapter.run.id),
        scores=facts.get("metrics", {}),
        verdict=facts.get("verdict", {}).get("reason", ""),
    )
    return export(adapter.load(), prompts.load(), lineage, output, device, adapter_only)
