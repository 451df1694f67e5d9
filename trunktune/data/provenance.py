"""Say which files a version was made from, in words that may be published with the model."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from trunktune.artifacts import Stored
from trunktune.data.addresses import is_hub_id, is_url
from trunktune.errors import counted

MAX_FILES_NAMED = 5
HASH_DIGITS_SHOWN = 12
_USER_AND_PASSWORD = re.compile(r'(?<=://)[^/\s"]*@')
_QUERY = re.compile(r'(://[^?\s"]*)\?[^\s"]*')


class FileRead(Stored):
    """A file that a run read, or a split of a data set, whose hash is then that of its rows."""

    key: str
    """The config key that names it, such as `data.mix`."""
    source: str
    name: str
    """Its path in the source's folder, or the split's name. It is empty for a single file."""
    rows: int
    sha256: str

    @property
    def full_name(self) -> str:
        return f"{self.source}/{self.name}" if self.name else self.source


@dataclass(frozen=True)
class DataLine:
    """One line of a listing: a file, or all the files of a large folder."""

    key: str
    name: str
    rows: int
    sha256: str

    def __str__(self) -> str:
        rows = counted(self.rows, "row")
        return f"{self.name}: {rows}, sha256 {self.sha256[:HASH_DIGITS_SHOWN]}"


def without_secrets(text: str) -> str:
    """Remove the user, the password and the query from every URL in a text."""
    return _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub("", text))


def public_name(source: str) -> str:
    """Return a URL without its secrets, a Hub id as it is, and the last part of a local path."""
    if is_hub_id(source):
        return source
    if is_url(source) and not re.search(r"(^|::)(file|local)://|::/", source):
        return without_secrets(source).rstrip("/")
    return PurePosixPath(source.replace("\\", "/")).name


def each_file(files: Sequence[FileRead]) -> list[DataLine]:
    return [DataLine(file.key, file.full_name, file.rows, file.sha256) for file in files]


def summarize_files(files: Sequence[FileRead]) -> list[DataLine]:
    """Return a line for each file, but a single line where a folder or a key has many."""
    lines = []
    groups = groupby(files, lambda file: (file.key, file.source if file.name else None))
    for (key, folder), group in groups:
        members = list(group)
        if len(members) <= MAX_FILES_NAMED:
            lines += each_file(members)
            continue
        hashes = sorted((file.name or file.source, file.sha256) for file in members)
        span = f"{len(members):,} files, {hashes[0][0]} to {hashes[-1][0]}"
        # This is what `sha256sum` prints for these files, so a user can check the joint hash.
        listing = "".join(f"{sha256}  {name}\n" for name, sha256 in hashes)
        digest = hashlib.sha256(listing.encode()).hexdigest()
        rows = sum(file.rows for file in members)
        lines.append(DataLine(key, f"{folder}/ ({span})" if folder else span, rows, digest))
    return lines
