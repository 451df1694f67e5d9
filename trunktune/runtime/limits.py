"""Find the memory and cores that this process may use. A container has less than its host."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS = Path("/proc/self/cgroup")
# For cgroups v2 and v1: the limit's file, the usage's file, and the page cache in `memory.stat`.
_MEMORY_NAMES = [
    ("memory.max", "memory.current", "inactive_file", "active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file"),
]


def usable_cores() -> int:
    """Return the number of cores, allowing for CPU affinity and a container's quota."""
    # A cached run imports this module, and must not wait for joblib.
    import joblib  # noqa: PLC0415

    return joblib.cpu_count()


def free_memory() -> int:
    """Return the bytes that can still be allocated. The page cache counts as free."""
    free = int(psutil.virtual_memory().available)
    for cgroup in _memory_cgroups():
        for limit_file, usage_file, *cache_keys in _MEMORY_NAMES:
            limit = _read_if_allowed(cgroup / limit_file)
            if not limit.isdigit():
                continue
            usage = int(_read_if_allowed(cgroup / usage_file) or 0)
            words = _read_if_allowed(cgroup / "memory.stat").split()
            statistics = dict(zip(words[::2], words[1::2], strict=True))
            page_cache = sum(int(statistics.get(key, 0)) for key in cache_keys)
            free = min(free, int(limit) - usage + page_cache)
    return max(free, 0)


def _memory_cgroups() -> Iterator[Path]:
    """Yield the folders of this process's cgroups and their ancestors, whose limits apply too."""
    for line in _read_if_allowed(PROCESS_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):  # Version 2 names none.
            cgroup = Path(path.lstrip("/"))
            for folder in (cgroup, *cgroup.parents):
                yield CGROUP_ROOT / controllers / folder


def _read_if_allowed(file: Path) -> str:
    """Return the file's text, or an empty string if it is missing or may not be read."""
    return file.read_text().strip() if os.access(file, os.R_OK) else ""
