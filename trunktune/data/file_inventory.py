"""Count and hash a source's files while their rows are read."""

import hashlib
import json
from dataclasses import dataclass, field, replace

from trunktune.data.io.data_file import NumberedRows
from trunktune.data.provenance import FileRead, public_name
from trunktune.data.sources import SourcePart
from trunktune.runtime.buckets import open_filesystem


@dataclass
class FileInventory:
    files: list[FileRead] = field(default_factory=list)

    def watch(self, key: str, source: str, parts: list[SourcePart]) -> list[SourcePart]:
        """Return the same parts. Each is added to `files` once its last row has been read."""
        return [replace(part, rows=self._counted(key, source, part)) for part in parts]

    def _counted(self, key: str, source: str, part: SourcePart) -> NumberedRows:
        count = 0
        rows_hash = hashlib.sha256()
        for number, row in part.rows:
            count += 1
            if part.url is None:
                rows_hash.update(json.dumps(row, default=str).encode())
            yield number, row
        sha256 = _hash_file(part.url) if part.url else rows_hash.hexdigest()
        self.files.append(
            FileRead(
                key=key, source=public_name(source), name=part.member, rows=count, sha256=sha256
            )
        )


def _hash_file(url: str) -> str:
    filesystem, path = open_filesystem(url)
    with filesystem.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
