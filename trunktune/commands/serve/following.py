"""Follow a stage: load its new version beside the served one, and then switch to it."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trunktune.commands.serve.deployment import Deployment
from trunktune.runtime.process import release_freed_memory

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 2.0
SECONDS_BEFORE_RETRY = 30.0
SECONDS_TO_FINISH_LOOK = 20.0


class StageFollower:
    """`find` names the version that is in the stage, if any is, and `load` loads a version.

    A request takes `deployment` once, so it is answered by one version from start to end.
    """

    def __init__(
        self,
        deployment: Deployment,
        find: Callable[[], str | None],
        load: Callable[[str], Deployment],
    ) -> None:
        self.deployment = deployment
        self._find = find
        self._load = load
        self._failed_at: dict[str, float] = {}
        self._last_problem = ""
        self._has_switched = False

    @contextmanager
    def following(self) -> Iterator[None]:
        """Look at the stage on a thread of its own, for as long as the block lasts."""
        stopped = threading.Event()

        def follow() -> None:
            while not stopped.wait(SECONDS_BETWEEN_LOOKS):
                self.look()

        thread = threading.Thread(target=follow, name="follower", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            # Python may abort if it exits while a thread is inside torch.
            thread.join(SECONDS_TO_FINISH_LOOK)

    def look(self) -> None:
        """Switch if the stage has another version. Whatever fails, the served one goes on."""
        if self._has_switched:  # By now, the last requests have usually let go of the old weights.
            self._has_switched = False
            gc.collect()
            release_freed_memory()
        version = self._version_in_stage()
        if version is None or version == self.deployment.version:
            return
        if time.monotonic() < self._failed_at.get(version, -float("inf")) + SECONDS_BEFORE_RETRY:
            return
        try:
            loaded = self._load(version)
        except Exception as error:
            self._failed_at = {version: time.monotonic()}
            self._report(f"Version {version} could not be loaded", error)
            return
        # The stage may have moved again, or have been seen in the middle of a promotion.
        if self._version_in_stage() == version:
            self.deployment = loaded
            self._last_problem = ""
            logger.info(loaded.sentence())
        self._has_switched = True

    def _version_in_stage(self) -> str | None:
        try:
            return self._find()
        except Exception as error:
            self._report("ZenML's store cannot be reached", error)
            return None

    def _report(self, problem: str, error: Exception) -> None:
        if problem != self._last_problem:
            self._last_problem = problem
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            logger.warning(f"{problem}, so version {self.deployment.version} goes on: {cause}")
