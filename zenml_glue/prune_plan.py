"""Work out what `prune` may delete of a model. Nothing here changes the store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from zenml.client import Client
from zenml.models import ArtifactVersionResponse, ModelVersionResponse, PipelineRunResponse

from trunktune.artifacts import MANIFEST
from zenml_glue.live_runs import LiveRun, live_runs
from zenml_glue.private import artifact_store_of, depaginate, filesystem_of
from zenml_glue.registry import find_version, is_pruned, versions_of
from zenml_glue.retention import reasons_to_keep
from zenml_glue.run_options import sweep_tag
from zenml_glue.training_watcher import checkpoints_root

# The artifacts that are freed, with the steps that make them. The weights come first.
_STEP_BY_ARTIFACT = {
    "adapter": "finetune",
    "prompts": "generate_prompts",
    "tokens": "tokenize_prompts",
}


@dataclass(frozen=True)
class Deletion:
    """Files and folders that go together: those of an artifact, or a training's checkpoints."""

    owner: str
    content: str
    store: Any
    paths: list[str]
    size: int
    artifact: ArtifactVersionResponse | None = None
    cache_key: str | None = None

    @property
    def key(self) -> UUID | str | None:
        return self.artifact.id if self.artifact else self.cache_key


@dataclass(frozen=True)
class PrunePlan:
    deletions: list[Deletion]
    kept: dict[str, str]
    """Maps the name of each version that keeps its weights to the reason."""
    unfinished_runs: list[str]


@dataclass(frozen=True)
class _Holder:
    """A version or a sweep's trial, with those of its artifacts that can be freed, by name."""

    id: UUID
    title: str
    artifacts: dict[str, ArtifactVersionResponse]

    @property
    def adapter(self) -> ArtifactVersionResponse | None:
        adapter = self.artifacts.get("adapter")
        return None if adapter is None or is_pruned(adapter) else adapter


def plan_pruning(name: str, stage: str | None, keep: int) -> PrunePlan:
    """Return what may go of the model `name`. `stage` is the config's."""
    client = Client()
    live = live_runs()  # This comes first, so that a run which ends meanwhile is still protected.
    versions = versions_of(name)
    all_trials = depaginate(client.list_pipeline_runs, pipeline_name="equals:trial")
    trials = [run for run in all_trials if sweep_tag(name) in (tag.name for tag in run.tags)]
    our_ids = {version.id for version in versions} | {run.id for run in trials}
    our_live = [entry.run for entry in live if _holder_id(entry.run) in our_ids]

    version_holders = list(map(_version_holder, versions))
    ours = [*version_holders, *map(_trial_holder, trials)]
    all_versions = depaginate(client.list_model_versions)
    foreign = [_version_holder(version) for version in all_versions if version.id not in our_ids]
    foreign += [_trial_holder(run) for run in all_trials if run.id not in our_ids]

    adapters = {holder.id: holder.adapter.id for holder in version_holders if holder.adapter}
    reasons = {_holder_id(run): "its run is still going" for run in our_live}
    reasons |= reasons_to_keep(versions, adapters, stage, keep)
    if our_live:  # It may be a sweep's, which will go on to use its earlier trials.
        reasons |= {run.id: "a run is still going" for run in trials}
    kept = [holder for holder in ours if holder.id in reasons]
    needed = _needed_artifacts([*kept, *foreign], [*ours, *foreign], live)

    deletions = [
        *_artifact_deletions(ours, needed),
        *_checkpoint_deletions({holder.id: holder.title for holder in ours}, live),
    ]
    kept_versions = {
        str(version.name): reasons.get(version.id, needed[adapters[version.id]])
        for version in versions
        if adapters.get(version.id) in needed
    }
    return PrunePlan(deletions, kept_versions, [run.name for run in our_live])


def _holder_id(run: PipelineRunResponse) -> UUID:
    return run.model_version.id if run.model_version else run.id


def _version_holder(version: ModelVersionResponse) -> _Holder:
    artifacts = {name: found for name in _STEP_BY_ARTIFACT if (found := version.get_artifact(name))}
    return _Holder(version.id, f"version {version.name}", artifacts)


def _trial_holder(run: PipelineRunResponse) -> _Holder:
    steps = {
        step.name: step for step in depaginate(Client().list_run_steps, pipeline_run_id=run.id)
    }
    artifacts = {
        name: steps[step].outputs[name][0]
        for name, step in _STEP_BY_ARTIFACT.items()
        if step in steps and steps[step].outputs.get(name)
    }
    return _Holder(run.id, "sweep trials", artifacts)


def _needed_artifacts(
    kept: list[_Holder], everyone: list[_Holder], live: list[LiveRun]
) -> dict[UUID, str]:
    """Map the id of each artifact that must stay to the reason."""
    needed: dict[UUID, str] = {}
    for holder in kept:
        if holder.adapter:
            needed.setdefault(holder.adapter.id, "a kept version or another model shares it")
    for holder in kept:
        # `evaluate` compares a version with its starting model. That model's own start is not
        # kept in turn, or nothing could be freed where each version continues the last.
        if start := _start_of(holder.adapter):
            needed.setdefault(start.id, "a kept version or another model started from it")
    for entry in live:
        for artifact_id in [*entry.artifact_ids(), *_opponents_adapter(entry.run)]:
            needed.setdefault(artifact_id, f"the unfinished run {entry.run.name} uses it")

    # Whatever keeps its weights stays whole, since `export` and `evaluate` read its prompts.
    for holder in everyone:
        if holder.adapter and holder.adapter.id in needed:
            for artifact in [*holder.artifacts.values(), *_copied_start(holder)]:
                needed.setdefault(artifact.id, needed[holder.adapter.id])
    return needed


def _opponents_adapter(run: PipelineRunResponse) -> list[UUID]:
    """Return the adapter that an evaluation's `--against` names, which is no step's input."""
    parameters: dict[str, Any] = run.config.parameters or {}
    if not (run.pipeline and run.pipeline.name == "evaluation" and parameters.get("against")):
        return []
    opponent = find_version(parameters["version"]["model"], parameters["against"], None)
    adapter = opponent.get_artifact("adapter")
    return [adapter.id] if adapter else []


def _start_of(adapter: ArtifactVersionResponse | None) -> ArtifactVersionResponse | None:
    if adapter is None or adapter.producer_step_run_id is None:
        return None
    return next(iter(adapter.step.inputs.get("start", [])), None)


def _copied_start(holder: _Holder) -> list[ArtifactVersionResponse]:
    """Return the store's copy of the folder that `training.start_from` named, if there is one."""
    start = _start_of(holder.artifacts.get("adapter"))
    return [start] if start and start.name == "starting_adapter" else []


def _artifact_deletions(holders: list[_Holder], needed: dict[UUID, str]) -> Iterator[Deletion]:
    """Yield what is not needed, and whatever an interrupted `prune` has left of its artifacts."""
    listed = set(needed)
    for holder in holders:
        for artifact in [*holder.artifacts.values(), *_copied_start(holder)]:
            if artifact.id in listed:
                continue
            listed.add(artifact.id)
            owner = _title_with_sharers(holder, holders)
            store = artifact_store_of(artifact)
            folder = f"{artifact.uri}/files"
            paths = [f"{folder}/{name}" for name in _names_in(store, folder) if name != MANIFEST]
            content = {"adapter": "weights", "starting_adapter": "starting weights"}
            if paths or not is_pruned(artifact):
                title = content.get(artifact.name, artifact.name)
                yield Deletion(owner, title, store, paths, _size_of(store, paths), artifact)


def _title_with_sharers(holder: _Holder, holders: list[_Holder]) -> str:
    """Name every version that has the holder's weights, as they are all pruned together."""
    adapter = holder.artifacts.get("adapter")
    if adapter is None:
        return holder.title
    titles = [
        other.title
        for other in holders
        if "adapter" in other.artifacts and other.artifacts["adapter"].id == adapter.id
    ]
    return ", ".join(dict.fromkeys(titles))


def _checkpoint_deletions(titles: dict[UUID, str], live: list[LiveRun]) -> Iterator[Deletion]:
    """Yield the checkpoints that no run is training from, and that only this model's runs wrote."""
    client = Client()
    store = client.active_stack.artifact_store
    root = checkpoints_root(store)
    in_use = {step.cache_key for entry in live for step in entry.steps}
    for cache_key in sorted(set(_names_in(store, root)) - in_use):
        steps = depaginate(client.list_run_steps, cache_key=f"equals:{cache_key}")
        owners = [_holder_id(client.get_pipeline_run(step.pipeline_run_id)) for step in steps]
        if owners and all(owner in titles for owner in owners):
            paths = [f"{root}/{cache_key}"]
            size = _size_of(store, paths)
            yield Deletion(titles[owners[-1]], "checkpoints", store, paths, size, None, cache_key)


def _names_in(store: Any, folder: str) -> list[str]:
    if filesystem := filesystem_of(store):
        filesystem.invalidate_cache()
    return [str(name).strip("/") for name in store.listdir(folder)] if store.exists(folder) else []


def _size_of(store: Any, paths: Iterable[str]) -> int:
    total = 0
    for path in paths:
        if store.isdir(path):
            total += _size_of(store, (f"{path}/{name}" for name in _names_in(store, path)))
        else:
            total += store.size(path) or 0
    return total
