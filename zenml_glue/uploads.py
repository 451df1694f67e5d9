"""Carry the local files that a config names to remote steps, through the artifact store.

In the config that the steps get, each such path is an address: `artifact://ID/NAME`.
"""

import re
import shutil
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from zenml import save_artifact
from zenml.client import Client

from materializers.datasets import UploadMaterializer
from trunktune.artifacts import Upload, UploadManifest
from trunktune.config import Config
from trunktune.config.section import SectionT
from trunktune.data.reader import Reader
from trunktune.data.source_files import files_to_read, local_correction_files
from trunktune.flow.derived import objective_of, table_columns, user_functions
from trunktune.metrics.user_imports import imported_siblings
from trunktune.runtime.buckets import set_bucket_options
from trunktune.runtime.local_files import hash_files, scratch_folder
from zenml_glue.private import filesystem_of

_ADDRESS_PREFIX = re.compile(r"^artifact://(?P<artifact_id>[0-9a-f-]{36})")


def local_files(config: Config) -> list[str]:
    """Return the paths of the data, suites, template and Python files that are on this machine."""
    names = [source.source for source in config.all_sources]
    names += [*config.data.correction_paths, config.prompt.template, *_function_files(config)]
    return [name for name in dict.fromkeys(names) if Path(name).is_absolute()]


def check_data_folders(config: Config) -> list[str]:
    """Raise the error, or return the notes, about the files of local folders that go unread.

    A remote step cannot, because those files are not uploaded.
    """
    from trunktune.data.record_reading import open_parts  # noqa: PLC0415  # It loads `datasets`.

    notes: list[str] = []
    for source in config.all_sources:
        if source.is_local and Path(source.source).is_dir():
            needs_answers = source in config.data.sources and objective_of(config).needs_answers
            patterns = table_columns(config)
            reader = Reader(
                source.format, source.columns, patterns, needs_answers, config.data.renamed
            )
            open_parts(source, reader, notes)
    return notes


def upload_local_files(config: Config) -> Config:
    """Upload the config's local files, and return it with an address in the place of each path."""
    addresses = {
        name: upload_files(Path(name), _files_read_for(name, config))
        for name in local_files(config)
    }

    def to_address(text: str) -> str:
        file, _, function = text.rpartition(":")
        if file in addresses:
            return f"{addresses[file]}:{function}"
        return addresses.get(text, text)

    return Config.model_validate(_map_strings(config.model_dump(), to_address))


def download_uploads(section: SectionT) -> SectionT:
    """Return a section of the config with a local path in the place of each upload's address."""

    def to_path(text: str) -> str:
        return _ADDRESS_PREFIX.sub(lambda match: str(_download(match["artifact_id"])), text)

    return type(section).model_validate(_map_strings(section.model_dump(), to_path))


def share_credentials(urls: Iterable[str]) -> None:
    """Give the library the artifact store's credentials, if any of the URLs is in its bucket."""
    store = Client().active_stack.artifact_store
    filesystem = filesystem_of(store)
    if filesystem and any(_bucket_of(url) == _bucket_of(store.path) for url in urls):
        set_bucket_options(store.path, filesystem.storage_options)


def _bucket_of(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


def _function_files(config: Config) -> list[str]:
    """Return the file of each function that the config names as `file.py:function`."""
    return [name.rpartition(":")[0] for name in user_functions(config)]


def _files_read_for(name: str, config: Config) -> set[Path]:
    """Return the files that the steps open for one of the config's paths, and no others."""
    path = Path(name)
    if name in _function_files(config):
        return {path, *imported_siblings(path)}
    if name in config.data.correction_paths:
        return set(local_correction_files(name))
    sources = [source for source in config.all_sources if source.source == name]
    return {file for source in sources for file in files_to_read(source)} if sources else {path}


def upload_files(path: Path, files: Collection[Path]) -> str:
    """Store these files, which are at, in or beside `path`, and return the address of `path`.

    The same bytes give the same artifact, so the steps of a second submission stay cached.
    """
    folder = scratch_folder()
    content = folder / "content"
    if not files:  # A folder of corrections may still be empty, and a bucket keeps no such folder.
        (content / path.name).mkdir(parents=True)
        (content / path.name / ".keep").touch()
    for file in files:
        copy = content / file.relative_to(path.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)

    name = f"upload-{hash_files(folder)[:16]}"
    store = Client().active_stack_model.components["artifact_store"][0]  # type: ignore[index]
    earlier = Client().list_artifact_versions(name=name, artifact_store_id=store.id).items
    if earlier:
        artifact = earlier[0]
    else:
        upload = Upload.seal(folder, UploadManifest(name=path.name))
        artifact = save_artifact(upload, name, materializer=UploadMaterializer)
    return f"artifact://{artifact.id}/{path.name}"


@cache
def _download(artifact_id: str) -> Path:
    return Client().get_artifact_version(artifact_id).load().path / "content"


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in nested dicts and lists, keys included."""
    if isinstance(value, dict):
        return {
            _map_strings(key, change): _map_strings(item, change) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
