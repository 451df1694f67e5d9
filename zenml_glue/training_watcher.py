"""Save a training run's checkpoints in the artifact store, and log its curves as they grow."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from zenml import get_step_context
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.io import fileio
from zenml.models import StepRunResponse

from trunktune.artifacts import MANIFEST
from trunktune.training.checkpoints import Watcher, checkpoints_newest_first, is_intact_checkpoint
from zenml_glue.dashboard import CurveLog
from zenml_glue.private import filesystem_of, publish_failed_pipeline_run, publish_failed_step_run
from zenml_glue.registry import local_lock
from zenml_glue.this_run import step_of_this_run

logger = logging.getLogger(__name__)

MAX_CHECKPOINTS = 2
TRACKERS = ("mlflow", "wandb")


class StoreWatcher(Watcher):
    """A watcher that uses the stack's artifact store and experiment tracker.

    Checkpoints are filed under the step's cache key. That covers the code, the config and the
    data, so only an identical run resumes from them. `tracker` is one of `TRACKERS`.
    """

    def __init__(self, cache_key: str, tracker: str | None = None) -> None:
        super().__init__()
        self.store = Client().active_stack.artifact_store
        self.tracker = tracker
        self.curve_log = CurveLog()
        self.root = f"{checkpoints_root(self.store)}/{cache_key}"

    def fetch_checkpoint(self, folder: Path) -> Path | None:
        for name in self._checkpoint_names():
            stored = f"{self.root}/{name}"
            checkpoint = folder / name
            checkpoint.mkdir()
            with suppress(FileNotFoundError):  # A run that has just finished is removing them.
                for file_name in self._list_folder(stored):
                    _copy_in_chunks(f"{stored}/{file_name}", str(checkpoint / file_name))
            if is_intact_checkpoint(checkpoint):
                return checkpoint
        return None

    def store_checkpoint(self, checkpoint: Path) -> None:
        stored = f"{self.root}/{checkpoint.name}"
        self.store.makedirs(stored)
        manifest_last = sorted(checkpoint.iterdir(), key=lambda file: file.name == MANIFEST)
        for file in manifest_last:
            _copy_in_chunks(str(file), f"{stored}/{file.name}")
        names = self._checkpoint_names()
        first_outdated = names.index(checkpoint.name) + MAX_CHECKPOINTS
        for name in names[first_outdated:]:
            self.store.rmtree(f"{self.root}/{name}")

    def log_metrics(self, figures: dict[str, Any]) -> None:
        step = figures.pop("step")
        self.curve_log.add(step, figures)
        try:
            if self.tracker == "mlflow":
                import_module("mlflow").log_metrics(figures, step=step)
            elif self.tracker == "wandb":
                import_module("wandb").log(figures, step=step)
        except Exception as error:  # A tracker that is down must not cost a night's training.
            logger.warning(f"The experiment tracker failed, and gets no more curves: {error}")
            self.tracker = None

    def remove_all(self) -> None:
        if self._checkpoint_names():
            self.store.rmtree(self.root)

    def _checkpoint_names(self) -> list[str]:
        return checkpoints_newest_first(self._list_folder(self.root))

    def _list_folder(self, folder: str) -> list[str]:
        if filesystem := filesystem_of(self.store):
            filesystem.invalidate_cache()
        if not self.store.exists(folder):
            return []
        return [str(name) for name in self.store.listdir(folder)]


@contextmanager
def watch_training() -> Iterator[Watcher]:
    """An identical run on this machine waits here, because the two would share checkpoints."""
    step_run = get_step_context().step_run
    cache_key = str(step_run.cache_key)
    stack = Client().active_stack
    tracker = stack.experiment_tracker if step_run.config.experiment_tracker else None
    with training_lock(cache_key):
        mark_killed_step_failed(cache_key)
        watcher = StoreWatcher(cache_key, tracker.flavor if tracker else None)
        owner_file = _owner_file(cache_key)
        owner_file.write_text(str(step_run.id), encoding="ascii")
        try:
            yield watcher
        finally:
            watcher.curve_log.flush()
            owner_file.unlink()


def remove_checkpoints() -> None:
    """Remove this run's checkpoints, unless an identical run is training from them.

    Call it in a step after `finetune`: until the adapter is stored, they are its only copy.
    """
    cache_key = str(step_of_this_run("finetune").cache_key)
    with suppress(Timeout), training_lock(cache_key).acquire(blocking=False):
        StoreWatcher(cache_key).remove_all()


def checkpoints_root(store: Any) -> str:
    return f"{store.path.rstrip('/')}/checkpoints"


def training_lock(cache_key: str) -> FileLock:
    return local_lock(f"training-{cache_key}")


def was_killed_here(step: StepRunResponse) -> bool:
    """Return whether the step was training on this machine, and its process is gone."""
    cache_key = str(step.cache_key)
    owner_file = _owner_file(cache_key)
    if owner_file.exists():
        with suppress(Timeout, FileNotFoundError), training_lock(cache_key).acquire(blocking=False):
            return owner_file.read_text(encoding="ascii") == str(step.id)
    return False


def mark_killed_step_failed(cache_key: str) -> None:
    """Mark a killed training and its run as failed, or ZenML would show them as running for ever.

    Hold the training's lock to call it.
    """
    owner_file = _owner_file(cache_key)
    if not owner_file.exists():
        return
    with suppress(KeyError, ValueError):
        step = Client().get_run_step(UUID(owner_file.read_text(encoding="ascii")))
        if step.status == ExecutionStatus.RUNNING:
            publish_failed_step_run(step.id)
            if not Client().get_pipeline_run(step.pipeline_run_id).status.is_finished:
                publish_failed_pipeline_run(step.pipeline_run_id)
    owner_file.unlink()


def _owner_file(cache_key: str) -> Path:
    """It holds the training step's id. Only a process that was killed outright leaves it behind."""
    return Path(training_lock(cache_key).lock_file).with_suffix(".owner")


def _copy_in_chunks(source: str, destination: str) -> None:
    # ZenML's own copy holds the whole file in memory.
    with fileio.open(source, "rb") as reader, fileio.open(destination, "wb") as writer:
        shutil.copyfileobj(reader, writer)
