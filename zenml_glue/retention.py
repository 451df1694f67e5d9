"""Choose the versions of a model whose weights `prune` keeps, and say why."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from zenml.models import ModelVersionResponse

from trunktune.errors import UserError
from zenml_glue.registry import (
    default_version,
    left_stage_key,
    refusal_of,
    rolled_back_versions,
    weights_of,
)
from zenml_glue.stages import STAGES


def reasons_to_keep(
    versions: list[ModelVersionResponse],
    adapters: Mapping[UUID, UUID],
    stage: str | None,
    keep: int,
) -> dict[UUID, str]:
    """Map the id of each version that is kept for its own sake to the reason.

    `versions` are all of the model's, newest first. `adapters` has the id of the adapter of each
    that still has weights, and `stage` is the config's.
    """
    reasons = {version.id: f"in {version.stage}" for version in versions if version.stage in STAGES}
    trained = [version for version in versions if version.id in adapters]
    rolled_back = set(map(weights_of, rolled_back_versions(versions)))
    sound = [version for version in trained if weights_of(version) not in rolled_back]
    for deployed in versions:
        if deployed.stage in STAGES:
            for version in _rollback_targets(deployed, sound):
                reasons.setdefault(version.id, f"for a rollback of {deployed.stage}")

    # Runs from the cache share one adapter, and must not push the other models out of the count.
    newest = list(dict.fromkeys(adapters[version.id] for version in trained))[:keep]
    for version in trained:
        if adapters[version.id] in newest:
            reasons.setdefault(version.id, f"within --keep {keep}")
    if trained:
        with suppress(UserError):
            default = default_version(versions[0].model.name, versions, stage)
            reasons.setdefault(default.id, "commands take it by default")
    return reasons


def _rollback_targets(
    deployed: ModelVersionResponse, sound: list[ModelVersionResponse]
) -> Iterator[ModelVersionResponse]:
    """Yield the version that last left the stage, and the newest good one before the deployed one.

    They are mostly the same. The second also covers a stage that was set in ZenML itself.
    """
    others = [version for version in sound if weights_of(version) != weights_of(deployed)]
    key = left_stage_key(str(deployed.stage))
    if predecessors := [version for version in others if key in version.run_metadata]:
        yield max(predecessors, key=lambda version: str(version.run_metadata[key]))
    for version in others:
        metadata: dict[str, Any] = version.run_metadata
        if version.number < deployed.number and (
            metadata.get("superseded") or not refusal_of(version)
        ):
            yield version
            return
