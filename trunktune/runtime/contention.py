"""Decide how many threads to run, from how much other programs use the same cores.

torch's threads wait for each other after every operation. If one of them has to share its core,
all are held up, and fewer threads would be faster.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PROC = Path("/proc")
SECONDS_BETWEEN_READINGS = 1.0
SECONDS_BETWEEN_RETRIES = 60.0
TOLERATED_CORES = 0.25
"""Losing this share of a core costs less than giving up a thread would."""


@dataclass(frozen=True)
class CpuReading:
    """Running totals in seconds, of which only the differences mean anything."""

    waited: float
    """How long this process's threads were ready to run, but had no core."""
    used_by_others: float
    """How long other processes ran on the cores that this one may use."""


def can_read_cpu_use() -> bool:
    """Return whether the system says how long a thread has waited, as Linux does."""
    return all(os.access(PROC / name, os.R_OK) for name in ("self/schedstat", "stat"))


def read_cpu_use() -> CpuReading:
    waited_nanoseconds = 0
    for thread in (PROC / "self/task").iterdir():
        with suppress(OSError):  # The thread may have just ended.
            waited_nanoseconds += int((thread / "schedstat").read_text().split()[1])

    our_cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    busy_ticks = 0
    for line in (PROC / "stat").read_text().splitlines():
        name, _, ticks = line.partition(" ")
        if name in our_cores:
            user, nice, system = map(int, ticks.split()[:3])
            busy_ticks += user + nice + system
    busy = busy_ticks / os.sysconf("SC_CLK_TCK")
    return CpuReading(waited_nanoseconds / 1e9, busy - time.process_time())


class ThreadGovernor:
    """Chooses between 1 and `most` threads, for a process that may run on `cores` cores."""

    def __init__(
        self,
        most: int,
        cores: int,
        read: Callable[[], CpuReading] = read_cpu_use,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._most = most
        self._cores = cores
        self._read = read
        self._clock = clock
        self._threads = most
        self._reading = read()
        self._read_at = self._lowered_at = clock()

    def threads(self) -> int:
        """Return the number of threads to run now. It is cheap enough to ask before each layer."""
        now = self._clock()
        seconds = now - self._read_at
        if seconds < SECONDS_BETWEEN_READINGS:
            return self._threads
        before, after = self._reading, self._read()
        self._reading, self._read_at = after, now
        waiting_threads = (after.waited - before.waited) / seconds
        taken_cores = (after.used_by_others - before.used_by_others) / seconds
        free_cores = max(math.floor(self._cores - taken_cores + TOLERATED_CORES), 1)

        if free_cores < self._threads and waiting_threads > TOLERATED_CORES:
            self._threads = free_cores
            self._lowered_at = now
        elif now - self._lowered_at > SECONDS_BETWEEN_RETRIES:
            # A program of low priority fills each core that we leave, but would give it back.
            self._threads = self._most
        elif free_cores > self._threads:
            self._threads = min(free_cores, self._most)
        return self._threads
