"""An export's destination: a new folder or an earlier export, and whose each file in it is."""

import json
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from trunktune.artifacts import MANIFEST
from trunktune.errors import UserError
from trunktune.export.overlap import local_folder
from trunktune.runtime.buckets import open_filesystem

# The names of files in each format of export, as shell patterns.
GGUF_NAMES = ("model.gguf", "Modelfile", "request.json")
_FOLDER_NAMES = (
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    "generation_config.json",
)
ADAPTER_NAMES = (*_FOLDER_NAMES, "adapter_config.json", "adapter_model.safetensors")
MERGED_NAMES = (
    *_FOLDER_NAMES,
    *("config.json", "model.safetensors"),
    *("model-?????-of-?????.safetensors", "model.safetensors.index.json"),
)
BASE_FILE_NAMES = ("tokenizer.model", "*processor_config.json")
"""Converters and servers read these files of the base model, and training never changes them."""
_REPOSITORY_NAMES = (".*", "Dockerfile*")
"""A folder with only these, such as `.git`, is waiting for its first export, and counts as new."""


def check_destination(destination: str, overwrite: bool) -> None:
    """Refuse a destination that has files, unless it is an earlier export and may be replaced."""
    with explain_write_errors(destination):
        filesystem, root = open_filesystem(destination)
        names = _names_in(filesystem, root)
        if names == _matching(names, _REPOSITORY_NAMES):
            return
        if not overwrite:
            raise UserError(f"{destination} already exists. Name a new folder, or add --overwrite.")
        if _export_manifest(filesystem, root):
            return
    raise UserError(
        f"{destination} has other files and no earlier export, so it will not be replaced. Name a "
        "new folder."
    )


def check_names_are_free(destination: str, patterns: Collection[str]) -> None:
    """Refuse a destination in which something of the user's has a name that the export needs."""
    with explain_write_errors(destination):
        filesystem, root = open_filesystem(destination)
        users_names = _names_in(filesystem, root) - files_of_earlier_export(filesystem, root)
    if in_the_way := _matching(users_names, patterns):
        raise UserError(
            f"{destination} holds {', '.join(sorted(in_the_way))}, which the earlier export did "
            "not write, and which is in the way of the new one. Move it out of that folder, or "
            "name a new folder."
        )


def files_of_earlier_export(filesystem: Any, root: str) -> set[str]:
    """Return the names of the files in a folder that an export wrote."""
    manifest = _export_manifest(filesystem, root)
    if not manifest:
        return set()
    names = _names_in(filesystem, root)
    if manifest.get("files") is None:
        exported = _matching(names, _names_in_older_export(manifest, names))
    else:
        exported = names.intersection(manifest["files"])
    return {MANIFEST} | {name for name in exported if not filesystem.isdir(f"{root}/{name}")}


def check_writable_folder(destination: str) -> None:
    """Check that an export can be written beside a local folder, and then be moved into it."""
    folder = local_folder(destination)
    if folder is None:
        return
    with explain_write_errors(destination):
        if folder.is_mount():
            raise OSError(
                "it is a mount point, so nothing can be written beside it. Name a folder inside it."
            )
        parent = next(parent for parent in folder.resolve().parents if parent.exists())
        tempfile.TemporaryDirectory(dir=parent).cleanup()
        if folder.is_dir():
            tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def explain_write_errors(destination: str) -> Iterator[None]:
    """Turn a file system's errors into a `UserError` that names the destination."""
    try:
        yield
    except (ImportError, ValueError, OSError) as error:
        raise UserError(f"Cannot write the export to {destination}: {error}") from None


def _names_in(filesystem: Any, root: str) -> set[str]:
    filesystem.invalidate_cache()
    if not filesystem.exists(root):
        return set()
    return {PurePosixPath(path).name for path in filesystem.ls(root, detail=False)}


def _export_manifest(filesystem: Any, root: str) -> dict[str, Any] | None:
    path = f"{root}/{MANIFEST}"
    manifest = json.loads(filesystem.cat_file(path)) if filesystem.isfile(path) else None
    return manifest if isinstance(manifest, dict) and manifest.get("kind") == "Export" else None


def _names_in_older_export(manifest: dict[str, Any], names: set[str]) -> tuple[str, ...]:
    """Return the names that release 9120280, which listed none, wrote in this format of export."""
    in_every_format = ("README.md", "labels.json", "schema.json")
    if manifest.get("gguf"):
        return *in_every_format, *GGUF_NAMES
    weights = ADAPTER_NAMES if "adapter_config.json" in names else MERGED_NAMES
    return *in_every_format, *weights, *BASE_FILE_NAMES


def _matching(names: set[str], patterns: Collection[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)}
