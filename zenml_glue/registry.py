"""Read and change a model's versions and stages in ZenML's model registry."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock
from pydantic import BaseModel
from zenml import log_metadata
from zenml.client import Client
from zenml.models import ArtifactVersionResponse, ModelVersionResponse

from trunktune.contenders.contender import BASE
from trunktune.errors import UserError
from trunktune.models.cascade import Cascade
from trunktune.models.identity import folder_stamp
from trunktune.models.stored import TunedModel
from zenml_glue.private import depaginate, get_global_config_directory
from zenml_glue.stages import STAGES, default_stages

MAX_VERSIONS_LISTED = 20
PRUNED = "pruned"
"""The key in an artifact's metadata under which `prune` records the day that it freed the files."""


class NoTrainedVersionError(UserError):
    """The model has no version with weights, or does not exist yet."""


class NoDefaultVersionError(UserError):
    """Every version was refused or rolled back. `newest` names the one that the user may want."""

    def __init__(self, reason: str, newest: str) -> None:
        super().__init__(f"{reason}\nTo use it all the same, add --version {newest}.")
        self.reason = reason
        self.newest = newest


class PrunedVersionError(UserError):
    """The version's weights, or others that the command needs, were deleted by `prune`."""


class StagedVersion(BaseModel):
    """The deployed version of a stage. ZenML stores this class's import path and its fields.

    `version` is None if the stage is empty, and `adapter_id` if the version has no weights.
    `stamp` changes with the files that the weights are read from. For the stage `staging`,
    `production` is the version deployed in production, if there is one.
    """

    format_version: int = 1
    version: str | None = None
    adapter_id: UUID | None = None
    stamp: str = ""
    production: "StagedVersion | None" = None

    def model(self) -> TunedModel:
        assert self.adapter_id
        return Client().get_artifact_version(self.adapter_id).load()


def local_lock(name: str) -> FileLock:
    """Return a lock that the runs on this machine share. ZenML's store has no lock of its own."""
    return FileLock(Path(get_global_config_directory()) / f"trunktune-{name}.lock")


def model_exists(name: str) -> bool:
    return _model_id(name) is not None


def versions_of(name: str, stage: str | None = None) -> list[ModelVersionResponse]:
    """Return a model's versions, or those in a stage, newest first. An unknown model has none."""
    model_id = _model_id(name)
    if model_id is None:
        return []
    listing = Client().list_model_versions
    return depaginate(listing, model=model_id, stage=stage, sort_by="desc:number", hydrate=True)


def version_in_stage(name: str, stage: str) -> ModelVersionResponse | None:
    return next(iter(versions_of(name, stage)), None)


def find_version(name: str, wanted: str | None, stage: str | None) -> ModelVersionResponse:
    """Choose the version for any command: the one that `wanted` names, or else the default.

    `wanted` is a version's name, its number, its stage, or "latest" for the newest version that
    has weights. `stage` is the config's stage.
    """
    versions = versions_of(name)
    if wanted is None:
        return default_version(name, versions, stage)
    if wanted.lower() == "latest":
        return _newest_trained(name, versions)
    for version in versions:
        if wanted.lower() in (str(version.name).lower(), str(version.number), version.stage):
            return version
    listed = ", ".join(_name_with_stage(version) for version in versions[:MAX_VERSIONS_LISTED])
    hint = f"Its versions are: {listed}." if listed else "It has no versions yet."
    raise UserError(f"The model {name} has no version or stage '{wanted}'. {hint}")


def adapter_of(version: ModelVersionResponse) -> ArtifactVersionResponse:
    adapter = version.get_artifact("adapter")
    if adapter is None:
        raise UserError(
            f"Version {version.name} of {version.model.name} has no weights, because its run did "
            "not finish training. The command `versions` lists the others."
        )
    if is_pruned(adapter):
        raise PrunedVersionError(
            f"Version {version.name} of {version.model.name} was pruned on "
            f"{adapter.run_metadata[PRUNED]}, so only its report and lineage are left. Take "
            "another from the list of the command `versions`, or run its config to train again."
        )
    return adapter


def is_pruned(artifact: ArtifactVersionResponse) -> bool:
    return PRUNED in artifact.run_metadata


def has_weights(version: ModelVersionResponse) -> bool:
    adapter = version.get_artifact("adapter")
    return adapter is not None and not is_pruned(adapter)


def cascade_of(version: ModelVersionResponse) -> Cascade | None:
    """Return the version's threshold and fallback, if its run had a `serving.fallback`."""
    cascade = version.get_artifact("cascade")
    return cascade.load() if cascade else None


def find_deployed_versions(
    name: str, stage: str | None, candidate: str | None = None
) -> StagedVersion:
    """Return the deployed versions that a candidate for the stage must beat.

    A candidate for staging must beat the version in production too. `candidate` is the name of
    the candidate's own version, which is left out.
    """

    def deployed_in(stage: str | None) -> StagedVersion:
        version = version_in_stage(name, stage) if stage else None
        if version is None or version.name == candidate:
            return StagedVersion()
        return as_deployed_version(version)

    production = deployed_in("production") if stage == "staging" else StagedVersion()
    deployed = deployed_in(stage)
    deployed.production = production if production.version else None
    return deployed


def as_deployed_version(version: ModelVersionResponse) -> StagedVersion:
    """Describe any version as the deployed one, for a candidate to be compared with."""
    adapter = version.get_artifact("adapter")
    if adapter is None or is_pruned(adapter):
        return StagedVersion(version=version.name)
    return StagedVersion(version=version.name, adapter_id=adapter.id, stamp=_weights_stamp(adapter))


def count_models_tested_on(name: str, groups: Collection[str], weights: str) -> int:
    """Count the different models that were evaluated on any of these test conversations.

    `weights` is the digest of the candidate, which counts too. So does an evaluated version that
    recorded no sample of its test conversations.
    """
    tested_weights = {weights}
    for version in versions_of(name):
        metadata: dict[str, Any] = version.run_metadata
        if not metadata.get("metrics"):
            continue
        sample = metadata.get("test_sample")
        if sample is None or any(group in groups for group in sample):
            tested_weights.add(weights_of(version))
    return len(tested_weights)


def promote_by_hand(version: ModelVersionResponse, stage: str) -> ModelVersionResponse | None:
    """Put a version in a stage. If that goes back to an older one, return the rolled-back version.

    Hold the promotion lock to call it.
    """
    deployed = version_in_stage(version.model.name, stage)
    is_rollback = deployed is not None and deployed.number > version.number
    put_in_stage(version, stage, is_rollback)
    return deployed if is_rollback else None


def put_in_stage(version: ModelVersionResponse, stage: str, is_rollback: bool = False) -> None:
    """Set a version's stage, and record on the version that it replaces why that one left."""
    replaced = version_in_stage(version.model.name, stage)
    if replaced and replaced.id == version.id:
        return
    version.set_stage(stage, force=True)
    if replaced:
        marks: dict[str, Any] = {"rolled_back": is_rollback, "superseded": not is_rollback}
        marks[left_stage_key(stage)] = datetime.now(UTC).isoformat()
        log_metadata(metadata=marks, model_version_id=replaced.id)
    log_metadata(metadata={"rolled_back": False, "superseded": False}, model_version_id=version.id)


def left_stage_key(stage: str) -> str:
    """Return the key in a version's metadata that tells when it was last replaced in the stage."""
    return f"left_{stage}"


def rolled_back_versions(versions: list[ModelVersionResponse]) -> list[ModelVersionResponse]:
    """Return the versions that were rolled back, by `promote_by_hand` or in ZenML itself."""
    return [
        version
        for version in versions
        if version.stage not in STAGES
        and (version.run_metadata.get("rolled_back") or _left_its_stage(version, versions))
    ]


def refusal_of(version: ModelVersionResponse) -> str | None:
    """Return why a version was refused, or None if it has a verdict and failed no check."""
    metadata: dict[str, Any] = version.run_metadata
    if "verdict" not in metadata:
        return "Its run did not finish."
    # Without a test split there are no scores, and the base model's check says only that.
    not_run = None if metadata.get("metrics") else BASE.name
    for check in metadata["verdict"]["checks"]:
        if not check["passed"] and check["name"] != not_run:
            return str(check["reason"])
    return None


def default_version(
    name: str, versions: list[ModelVersionResponse], stage: str | None
) -> ModelVersionResponse:
    """Return the version in the stage, or in production, or the newest that nothing is against."""
    for deployed_in in default_stages(stage):
        for version in versions:
            if version.stage == deployed_in:
                return version

    # A run from the cache stores the weights of a rolled-back version under a new number.
    rolled_back_weights = set(map(weights_of, rolled_back_versions(versions)))

    def objection_to(version: ModelVersionResponse) -> str | None:
        if weights_of(version) in rolled_back_weights:
            return "Its weights were rolled back."
        return refusal_of(version)

    for version in versions:
        if not objection_to(version) and has_weights(version):
            return version
    newest = _newest_trained(name, versions)
    raise NoDefaultVersionError(
        f"No version of {name} is deployed or has passed its checks. The newest is version "
        f"{newest.name}: {objection_to(newest)}",
        str(newest.name),
    )


def _newest_trained(name: str, versions: list[ModelVersionResponse]) -> ModelVersionResponse:
    for version in versions:
        if has_weights(version):
            return version
    if any(version.get_artifact("adapter") for version in versions):
        raise PrunedVersionError(f"Every version of {name} was pruned. Run its config again.")
    raise NoTrainedVersionError(
        f"The model {name} has no trained version yet. Run its config first."
    )


def weights_of(version: ModelVersionResponse) -> Any:
    return version.run_metadata.get("weights", version.id)


def _left_its_stage(version: ModelVersionResponse, versions: list[ModelVersionResponse]) -> bool:
    """Recognise a rollback in ZenML itself, which leaves no mark.

    It shows as a version that a run promoted, and that has left the stage although no newer
    version took its place.
    """
    stage = _promoted_to(version)
    if stage is None or version.run_metadata.get("superseded"):
        return False
    deployed = [other for other in versions if other.stage == stage]
    successors = deployed or [other for other in versions if _promoted_to(other) == stage]
    return all(other.number <= version.number for other in successors)


def _model_id(name: str) -> UUID | None:
    # ZenML's `get_model` also takes the name for the start of another model's name or id.
    models = Client().list_models(name=f"equals:{name}").items
    return models[0].id if models else None


def _promoted_to(version: ModelVersionResponse) -> str | None:
    verdict: Any = version.run_metadata.get("verdict", {})
    return verdict["stage"] if verdict.get("promoted") else None


def _name_with_stage(version: ModelVersionResponse) -> str:
    return f"{version.name} ({version.stage})" if version.stage else str(version.name)


def _weights_stamp(adapter: ArtifactVersionResponse) -> str:
    # Only metadata is read, because loading from a remote store would copy the weights.
    base_model: Any = adapter.run_metadata.get("base_model", {})
    base_stamp = folder_stamp(base_model.get("id") or adapter.uri)
    return base_stamp + folder_stamp(f"{adapter.uri}/files/weights")
