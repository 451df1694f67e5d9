"""Find the files of a source without opening them, and without importing `datasets`."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from trunktune.config import DataConfig, SourceConfig, Split
from trunktune.data.addresses import DATA_SUFFIXES, data_suffix, without_query
from trunktune.data.split_names import ConfiguredSplits, assign_splits, is_named_as_data
from trunktune.errors import UserError
from trunktune.runtime.buckets import open_filesystem
from trunktune.runtime.copies import RECORD_FILE

_UNSUPPORTED_TABLE = re.compile(r"\.(xls|xlsm|ods|arrow|feather|zst|bz2|xz)\Z", re.IGNORECASE)
# These often lie beside the data, as its download or its description.
_MAYBE_DATA = re.compile(r"\.(xml|zip)\Z", re.IGNORECASE)
# Hidden and temporary files, the text files that describe a data set, and the answers' schema.
_NOT_DATA = re.compile(
    r"(^|/)([.~]|(readme|licen[cs]e|notice)\.txt$)|\.schema\.json$", re.IGNORECASE
)
# `datasets` writes the first of these files for a `DatasetDict`, and the second for a `Dataset`.
_SPLITS_FILE = "dataset_dict.json"
_STATE_FILE = "state.json"
_SUFFIXES = ", ".join(f".{suffix}" for suffix in DATA_SUFFIXES)


@dataclass(frozen=True)
class SourceListing:
    """What lies at a source's address: one file, or a folder with all the files below it."""

    address: str
    filesystem: Any
    is_file: bool
    path_by_name: dict[str, str]
    """Maps the name of each file, relative to the folder, to its path in the filesystem."""

    @property
    def is_saved_dataset(self) -> bool:
        return _SPLITS_FILE in self.path_by_name or _STATE_FILE in self.path_by_name

    def data_files(self) -> list[str]:
        """Return the names of the folder's files that can be read."""
        readable = [name for name in self.candidates() if data_suffix(name)]
        if not readable:
            raise UserError(
                f"data.source: {self.address} has no data that can be read. Use {_SUFFIXES}."
            )
        return readable

    def split_by_name(self, configured: ConfiguredSplits, notes: list[str]) -> dict[str, Split]:
        """Return the split of each file of the folder that is read, and add to `notes`."""
        readable = self.data_files()
        split_by_name = assign_splits(readable, configured, notes)
        tables = list(filter(_UNSUPPORTED_TABLE.search, self.candidates()))
        self._refuse_lost_tables(tables, readable, configured)
        if unsupported := [*tables, *filter(_MAYBE_DATA.search, self.candidates())]:
            listed = ", ".join(unsupported[:10])
            notes.append(f"Not read, as the file type is not supported: {listed}.")
        return split_by_name

    def url_of(self, name: str) -> str:
        return str(self.filesystem.unstrip_protocol(self.path_by_name[name]))

    def without(self, names: Collection[str]) -> Self:
        kept = {name: path for name, path in self.path_by_name.items() if name not in names}
        return replace(self, path_by_name=kept)

    def candidates(self) -> list[str]:
        """Return the names of the folder's files that may hold data."""
        # A run that is started in the data folder copies its report and its predictions there.
        records = (name for name in self.path_by_name if name.endswith(f"/{RECORD_FILE}"))
        report_folders = tuple(name.removesuffix(RECORD_FILE) for name in records)
        return [
            name
            for name in self.path_by_name
            if not _NOT_DATA.search(name) and not name.startswith(report_folders)
        ]

    def _refuse_lost_tables(
        self, tables: list[str], readable: list[str], configured: ConfiguredSplits
    ) -> None:
        """Refuse a table that would be read if it were a CSV file, unless it has such a copy."""
        stems = {name.partition(".")[0] for name in readable}
        for table in tables:
            stem = table.partition(".")[0]
            if stem in stems or "train" in configured:
                continue
            if is_named_as_data(f"{stem}.csv", readable, configured):
                raise UserError(
                    f"data.source: {table} is of a file type that cannot be read. Save it as one "
                    f"of {_SUFFIXES}, or list the files to read in data.split."
                )


def list_source(source: SourceConfig, key: str = "data.source") -> SourceListing:
    """List a source that is a path or a URL, and not a Hub id, without its corrections."""
    address = without_query(source.source)
    try:
        filesystem, root = open_filesystem(source.source)
        is_file = data_suffix(address) is not None and filesystem.isfile(root)
        paths = [root] if is_file else filesystem.find(root)
        exists = paths or filesystem.exists(root)
    except (ImportError, ValueError, OSError) as error:
        raise UserError(f"{key}: cannot open {address}: {error}") from None
    if not exists:
        raise UserError(f"{key}: {address} does not exist. Check the path or URL.")
    path_by_name = {path.removeprefix(root).strip("/"): path for path in sorted(paths)}
    listing = SourceListing(address, filesystem, is_file, path_by_name)
    corrections = tuple(_as_folder(path) for path in source.correction_paths)
    folder = _as_folder(address)
    return listing.without(
        [name for name in path_by_name if f"{folder}{name}/".startswith(corrections)]
    )


def _as_folder(address: str) -> str:
    return address.replace("\\", "/").rstrip("/") + "/"


def correction_files(data: DataConfig) -> dict[str, str]:
    """Map the name by which messages call each file of `data.corrections` to its address."""
    urls_and_names = [pair for path in data.correction_paths for pair in _tables_at(path)]
    name_by_url = dict(urls_and_names)
    counts = Counter(name_by_url.values())
    return {name if counts[name] == 1 else url: url for url, name in name_by_url.items()}


def local_correction_files(path: str) -> list[Path]:
    """Return the files that a run reads for one local entry of `data.corrections`."""
    root = Path(path)
    return [root / name for _, name in _tables_at(path)] if root.is_dir() else [root]


def _tables_at(path: str) -> list[tuple[str, str]]:
    """Return the address and the name of a file of corrections, or of each one in a folder."""
    listing = list_source(SourceConfig(source=path), "data.corrections")
    if list(listing.path_by_name) == [""]:
        name = PurePosixPath(_as_folder(listing.address)).name
        tables, unreadable = [(path, name)], [] if _holds_columns(name) else [name]
    else:
        names = listing.candidates()
        tables = [(listing.url_of(name), name) for name in names if _holds_columns(name)]
        unreadable = list(filter(_UNSUPPORTED_TABLE.search, names))
    if unreadable:
        raise UserError(
            f"data.corrections: {unreadable[0]} is of a file type that cannot be read. Save it as "
            ".xlsx, .csv or .jsonl."
        )
    return tables


def _holds_columns(name: str) -> bool:
    return data_suffix(name) not in (None, "txt")


def files_to_read(source: SourceConfig) -> list[Path]:
    """Return the files of a local source that a run reads. A URL or a Hub id has none.

    A source that a run would refuse raises the same `UserError` here.
    """
    if not source.is_local:
        return []
    listing = list_source(source)
    root = Path(source.source)
    if listing.is_file:
        return [root]
    if listing.is_saved_dataset:
        return _saved_dataset_files(root)
    return [root / name for name in listing.split_by_name(source.split, [])]


def _saved_dataset_files(folder: Path) -> list[Path]:
    """Return the files that `load_from_disk` opens, which the folder's own indexes name."""
    try:
        if (folder / _SPLITS_FILE).is_file():
            splits = json.loads((folder / _SPLITS_FILE).read_bytes())["splits"]
            files = [file for split in splits for file in _saved_dataset_files(folder / split)]
            return [folder / _SPLITS_FILE, *files]
        shards = json.loads((folder / _STATE_FILE).read_bytes())["_data_files"]
        names = [_STATE_FILE, "dataset_info.json", *(shard["filename"] for shard in shards)]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"data.source: {folder} is not a whole saved data set ({error!r}). Save it again."
        ) from None
    return [folder / name for name in names]


def has_data(data: DataConfig) -> bool:
    """Return whether the source has a file yet. A command may be about to write its first one."""
    path = Path(data.source)
    if not data.is_local or path.is_file():
        return True
    return any(data_suffix(file.name) or file.suffix == ".arrow" for file in path.rglob("*"))
