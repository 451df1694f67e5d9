"""Make scratch folders, write JSON Lines, and hash files."""

import atexit
import errno
import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from trunktune.runtime.error_causes import is_full_disk

MIN_FREE_BYTES = 2**16
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_removals: ContextVar[ExitStack | None] = ContextVar("removals", default=None)

P = ParamSpec("P")
T = TypeVar("T")


def json_line(value: Any) -> bytes:
    return _ENCODER.encode(value).encode() + b"\n"


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(map(json_line, values))


def scratch_folder() -> Path:
    """Create a folder that lasts until the process ends, so that it can be read lazily."""
    folder = Path(tempfile.mkdtemp(dir=_scratch_root()))
    if removals := _removals.get():
        removals.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def with_own_scratch_folders(load: Callable[P, T]) -> Callable[P, T]:
    """Return a `load` whose scratch folders go when it fails, or else when its result is freed."""

    def load_and_own(*arguments: P.args, **options: P.kwargs) -> T:
        with ExitStack() as removals:
            token = _removals.set(removals)
            try:
                loaded = load(*arguments, **options)
            finally:
                _removals.reset(token)
            weakref.finalize(loaded, removals.pop_all().close)
            return loaded

    return load_and_own


@cache
def _scratch_root() -> str:
    root = tempfile.mkdtemp(prefix="trunktune-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


@contextmanager
def report_full_disk(folder: Path) -> Iterator[None]:
    """Raise the standard `OSError` if the block fails because the folder's disk is full.

    torch and safetensors each report a full disk with an error of their own.
    """
    try:
        yield
    except Exception as error:
        if is_full_disk(error) or shutil.disk_usage(folder).free < MIN_FREE_BYTES:
            path = getattr(error, "filename", None) or folder
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise


def hash_files(path: Path, pattern: str = "**/*") -> str:
    """Return a hash of a file's bytes, or of the names and bytes of a folder's matching files."""
    files = sorted(path.glob(pattern)) if path.is_dir() else [path]
    total = hashlib.sha256()
    for file in files:
        if file.is_file():
            with file.open("rb") as stream:
                total.update(file.relative_to(path).as_posix().encode())
                total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def package_digest(package: Path) -> str:
    """Hash the names and contents of a package's Python files and templates, at any depth."""
    total = hashlib.sha256()
    for file in sorted(package.rglob("*")):
        name = file.relative_to(package)
        if _is_source(name) and file.is_file():
            total.update(f"{name.as_posix()} {hash_files(file)}\n".encode())
    return total.hexdigest()


def _is_source(name: Path) -> bool:
    # Only a wheel has `_app`, and only a checkout has the hidden files that editors leave.
    if any(part in ("_app", "__pycache__") or part.startswith(".") for part in name.parts):
        return False
    return name.suffix == ".py" or "templates" in name.parent.parts
