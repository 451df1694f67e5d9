"""Open `data.source`, which is a file, a folder, a URL or a Hub id, as streams of rows."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import datasets

from trunktune.config import SourceConfig, Split
from trunktune.data.addresses import is_hub_id, without_query
from trunktune.data.io import read_rows
from trunktune.data.io.arrow import convert_arrow_rows
from trunktune.data.io.data_file import DataFile, NumberedRows
from trunktune.data.source_files import SourceListing, list_source
from trunktune.data.split_names import (
    MAX_NAMES_SHOWN,
    ConfiguredSplits,
    assign_splits,
    configured_splits,
    guess_splits,
    stray_names,
)
from trunktune.data.stray_files import could_be_trained, is_own_output
from trunktune.errors import UserError, abbreviated_list


@dataclass(frozen=True)
class SourcePart:
    """One file of a source, or one split of a data set."""

    name: str
    split: Split
    rows: NumberedRows
    url: str | None = None
    """The file's address. A data set's split has none."""
    member: str = ""
    """The file's path in the source's folder, or the split's name."""
    is_log: Callable[[], bool] = lambda: False
    """Once its rows are asked for, this says whether it is a log, which may be empty."""


def open_source(
    config: SourceConfig, is_header: Callable[[Sequence[str]], bool], notes: list[str]
) -> list[SourcePart]:
    """Return the source's parts, whose rows are read lazily, and add any warnings to `notes`."""
    if is_hub_id(config.source):
        return _dataset_parts(_load_from_hub(config), config, config.source, notes)
    listing = list_source(config)
    address = listing.address

    def data_file(url: str, file_notes: list[str]) -> DataFile:
        name = PurePosixPath(without_query(url).replace("\\", "/")).name
        return DataFile(url, name, config.encoding, is_header, file_notes)

    def file_part(url: str, split: Split, member: str = "") -> SourcePart:
        file = data_file(url, notes)
        return SourcePart(file.name, split, read_rows(file), url, member)

    if listing.is_file:
        name = PurePosixPath(address).name
        return [
            file_part(config.source, configured_splits([name], config.split).get(name, "train"))
        ]
    if listing.is_saved_dataset:
        return _dataset_parts(datasets.load_from_disk(config.source), config, address, notes)
    split_by_name = _choose_files(
        listing, config.split, lambda name: data_file(listing.url_of(name), []), notes
    )
    return [file_part(listing.url_of(name), split, name) for name, split in split_by_name.items()]


def _choose_files(
    listing: SourceListing,
    configured: ConfiguredSplits,
    file_named: Callable[[str], DataFile],
    notes: list[str],
) -> dict[str, Split]:
    """Return the split of each file to read. Where its name does not decide, its columns do."""
    names = listing.data_files()
    strays = stray_names(names, configured) if len(names) > 1 else []
    outputs = [name for name in strays if is_own_output(file_named(name))]
    if outputs and len(outputs) < len(names):
        notes.append(f"Not read, as empty or written by trunktune: {abbreviated_list(outputs)}.")
        listing = listing.without(outputs)
    split_by_name = listing.split_by_name(configured, notes)
    unread = [name for name in strays if name not in split_by_name and name not in outputs]
    if lost := [name for name in unread if could_be_trained(file_named(name), split_by_name)]:
        training = [name for name, split in split_by_name.items() if split == "train"]
        example = json.dumps({"train": training[:MAX_NAMES_SHOWN]}, ensure_ascii=False)
        raise UserError(
            f"Records in {abbreviated_list(lost)} would go unread, because the name shows no "
            f"split, or one that is already taken. To leave them out, set data.split: {example}. "
            "To read them, also list them there."
        )
    return split_by_name


def guess_split(config: SourceConfig) -> dict[Split, list[str]]:
    """Return the `data.split` that `init` writes, which is empty where a run needs none."""
    if is_hub_id(config.source):
        return guess_splits(list(_tables_of(_load_from_hub(config))))
    listing = list_source(config)
    if listing.is_file:
        return {}
    if listing.is_saved_dataset:
        return guess_splits(list(_tables_of(datasets.load_from_disk(config.source))))
    return guess_splits(listing.data_files())


def _load_from_hub(config: SourceConfig) -> Any:
    try:
        return datasets.load_dataset(config.source, config.subset, revision=config.revision)
    except (OSError, RuntimeError, ValueError) as error:
        if "scripts are no longer supported" in str(error):
            raise UserError(
                f"data.source: {config.source} needs a loading script, which `datasets` no longer "
                "runs. Set data.revision to refs/convert/parquet to use the Hub's conversion, or "
                "download the files and set data.source to their folder."
            ) from None
        cause = str(error).splitlines()[0]
        raise UserError(
            f"data.source: {config.source} is not a local file or folder, and could not be loaded "
            f"from the Hub: {cause} Check the path, or else the id, data.subset and HF_TOKEN."
        ) from None


def _tables_of(dataset: Any) -> dict[str, Any]:
    return dataset if isinstance(dataset, dict) else {"train": dataset}


def _dataset_parts(
    dataset: Any, config: SourceConfig, address: str, notes: list[str]
) -> list[SourcePart]:
    """Return the parts of a `Dataset` or `DatasetDict`."""
    tables = _tables_of(dataset)

    def rows_of(name: str) -> NumberedRows:
        yield from convert_arrow_rows(tables[name], tables[name].features.arrow_schema)

    return [
        SourcePart(f"{address}:{name}", split, rows_of(name), member=name)
        for name, split in assign_splits(list(tables), config.split, notes).items()
    ]
