"""What the stages hand to each other: folders of open files, each with a versioned manifest."""

import atexit
import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from trunktune.errors import UserError

MANIFEST = "trunktune.json"


@dataclass(frozen=True)
class Folder:
    """Data stays on disk and is read as a stream, so a stage's memory does not grow with it."""

    path: Path
    FORMAT_VERSION: ClassVar[int] = 1

    @classmethod
    def seal(cls, path: Path, **facts: Any) -> Self:
        """Finish a folder by writing its manifest."""
        manifest = {"kind": cls.__name__, "format_version": cls.FORMAT_VERSION, **facts}
        unfinished = path / f"{MANIFEST}.new"  # Another process may be waiting for it.
        unfinished.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        unfinished.replace(path / MANIFEST)
        return cls(path)

    @cached_property
    def facts(self) -> dict[str, Any]:
        manifest = json.loads((self.path / MANIFEST).read_bytes())
        if manifest["format_version"] > self.FORMAT_VERSION:
            raise UserError(
                f"{self.path} is stored in format {manifest['format_version']}, and this trunktune "
                f"reads up to {self.FORMAT_VERSION}. Upgrade trunktune."
            )
        return manifest

    def lines(self, name: str) -> Iterator[Any]:
        with (self.path / f"{name}.jsonl").open("rb") as file:
            yield from map(json.loads, file)


class Upload(Folder):
    """`content/` holds a user's file or folder as it was."""


def json_line(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"


def write_lines(path: Path, values: Iterable[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(map(json_line, values))


def scratch_folder() -> Path:
    """A new folder that lasts as long as the process, for whoever reads it lazily."""
    return Path(tempfile.mkdtemp(dir=_scratch_root()))


@cache
def _scratch_root() -> str:
    root = tempfile.mkdtemp(prefix="trunktune-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


@contextmanager
def telling_of_a_full_disk(folder: Path) -> Iterator[None]:
    """torch and safetensors each report it in words of their own."""
    try:
        yield
    except Exception as error:
        if "No space left" in str(error) or shutil.disk_usage(folder).free < 2**16:
            where = getattr(error, "filename", None) or folder
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(where)) from error
        raise


def digest(path: Path, pattern: str = "**/*") -> str:
    """A hash of a file's bytes, or of the names and bytes of a folder's files."""
    total = hashlib.sha256()
    for file in sorted(path.glob(pattern)) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                total.update(file.relative_to(path).as_posix().encode())
                total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()
