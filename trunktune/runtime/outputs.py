"""Write a file for the user, so that no failure and no mistaken path costs them another one."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from filelock import FileLock, Timeout

from trunktune.errors import UserError

_SUMMARY_OPENING = re.compile(rb'\{\s*"run_id": "[^"]*",\s*"model_version":')


class OutputChangedError(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was changed while this command ran, so it is left as it is. Move it, and run "
            "the same command again."
        )


def is_stream(path: Path) -> bool:
    """Return whether this is a device or a pipe. /dev/stdout is one even if a file is behind it."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))


def is_summary(file: IO[bytes]) -> bool:
    """Return whether the file begins as one that `--summary` has written."""
    return bool(_SUMMARY_OPENING.match(file.read(200)))


def check_output(path: Path, inputs: Iterable[Path], overwrite: bool = True) -> None:
    """Refuse an output that `write_output` would refuse. Call this before any long work.

    `inputs` are the files that the command reads. They are compared as files and not by name, so
    that a link to one is refused too.
    """
    if is_stream(path):
        return
    if path.is_file():
        if any(file.exists() and path.samefile(file) for file in inputs):
            raise UserError(
                f"{path} is a file that this command reads, so it will not be replaced. Name "
                "another file."
            )
        if not overwrite:
            raise UserError(f"{path} exists. Name another file, or add --overwrite.")
    elif path.is_dir():
        raise UserError(f"{path} is a folder. Name a file.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir():
        raise UserError(f"Cannot write {path}, because {folder} is not a folder.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise UserError(f"Cannot write {path}: permission denied.")


@contextmanager
def write_output(path: Path, inputs: Iterable[Path], overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended without an error.

    Until then the file is hidden beside `path`, and whatever is at `path` stays as it is. If `path`
    is a link, its target is replaced. Only one command at a time can write to a path, and a file
    that the user saves there in the meantime is not replaced.
    """
    inputs = list(inputs)
    check_output(path, inputs, overwrite)
    if is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return

    target = path.resolve()
    # The name is always the same, so the next command removes what a killed one left.
    unfinished = target.with_name(f".{target.name}.unfinished")
    with _folder_for(target), sole_writer(target):
        check_output(path, inputs, overwrite)  # Another command may have just written it.
        stamp = _stamp(target)
        unfinished.unlink(missing_ok=True)
        try:
            with unfinished.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, unfinished)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if _stamp(target) not in (stamp, None):
                raise OutputChangedError(path)
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)


def write_text_output(
    path: Path, text: str, inputs: Iterable[Path], overwrite: bool = True
) -> None:
    with write_output(path, inputs, overwrite) as file:
        file.write(text.encode())


def _stamp(file: Path) -> tuple[int, int, int] | None:
    """Return what changes whenever the file is saved, or None if there is no file."""
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _folder_for(target: Path) -> Iterator[None]:
    """Make the target's folders, and remove those that are still empty afterwards."""
    missing = [folder for folder in target.parents if not folder.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in missing:
                folder.rmdir()


@contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Refuse to begin while another command writes to this path, and keep others out."""
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another command is writing {target}. Wait for it to end, or name another file."
        ) from None
    try:
        yield
    finally:
        # filelock notices a lock file that was removed under it, so none need stay in the folder.
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
