"""Delete what a `PrunePlan` lists, in an order that leaves the store consistent at any moment."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from filelock import Timeout
from zenml import log_metadata
from zenml.client import Client

from zenml_glue.prune_plan import Deletion, PrunePlan
from zenml_glue.registry import PRUNED, is_pruned, local_lock
from zenml_glue.training_watcher import mark_killed_step_failed, training_lock


def prune(agreed: PrunePlan, plan_again: Callable[[], PrunePlan]) -> list[Deletion]:
    """Delete what was agreed and may still go, and return it.

    First no new run can take an artifact from the cache, then no command accepts it, and only
    then do its files go. The next plan lists the files that an interruption leaves.
    """
    with local_lock("promotion"):
        for deletion in agreed.deletions:
            _expire_cache(deletion)
        # A run may have started, or a version been promoted, since the first plan.
        agreed_keys = {deletion.key for deletion in agreed.deletions}
        deletions = [entry for entry in plan_again().deletions if entry.key in agreed_keys]
        artifacts = [deletion.artifact for deletion in deletions if deletion.artifact]
        # The mark on its weights is what makes a version pruned, so that comes before the others.
        for artifact in sorted(artifacts, key=lambda artifact: artifact.name != "adapter"):
            if not is_pruned(artifact):
                today = f"{datetime.now(UTC):%Y-%m-%d}"
                log_metadata(metadata={PRUNED: today}, artifact_version_id=artifact.id)
    return [deletion for deletion in deletions if _delete(deletion)]


def _expire_cache(deletion: Deletion) -> None:
    """Have the step that made the artifact run again. Cached copies of a step serve no others."""
    if deletion.artifact and (step_id := deletion.artifact.producer_step_run_id):
        # ZenML's times are UTC without a zone, and its server's clock may be behind this one.
        past = datetime.now(UTC).replace(tzinfo=None) - timedelta(days=1)
        Client().update_step_run(step_id, cache_expires_at=past)


def _delete(deletion: Deletion) -> bool:
    """Return False for checkpoints from which a run has just resumed, and which therefore stay."""
    if deletion.cache_key is None:
        _remove_paths(deletion)
        return True
    with suppress(Timeout), training_lock(deletion.cache_key).acquire(blocking=False):
        mark_killed_step_failed(deletion.cache_key)
        _remove_paths(deletion)
        return True
    return False


def _remove_paths(deletion: Deletion) -> None:
    store = deletion.store
    for path in deletion.paths:
        with suppress(FileNotFoundError):  # Another `prune` may be at work.
            if store.isdir(path):
                store.rmtree(path)
            else:
                store.remove(path)
