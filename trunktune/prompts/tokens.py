"""Tokenized splits as they are stored."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import overload

import numpy as np

from trunktune.folders import Folder
from trunktune.tree.merge import Example

SEEN = "seen.txt"
QUESTIONS = ".questions"  # For RLHF, a line a record: its conversation, and the withheld messages.


class Tokens(Folder):
    """For each split, flat arrays: `.ids` (int32), `.trained` (bool) and two of offsets (int64)."""

    def split(self, name: str) -> "TokenizedRecords":
        return TokenizedRecords(self.path / name)


class TokenizedRecords(Sequence[list[Example]]):
    """Each record's examples, read from disk when asked for."""

    def __init__(self, stem: Path) -> None:
        self.stem = stem
        self.example_starts = np.fromfile(stem.with_suffix(".example_starts"), "<i8")
        self.record_starts = np.fromfile(stem.with_suffix(".record_starts"), "<i8")

    def __len__(self) -> int:
        return len(self.record_starts) - 1

    @overload
    def __getitem__(self, index: int) -> list[Example]: ...
    @overload
    def __getitem__(self, index: slice) -> list[list[Example]]: ...
    def __getitem__(self, index: int | slice) -> list[Example] | list[list[Example]]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        return self.record(index)

    def record(self, index: int) -> list[Example]:
        first, last = self.record_starts[index], self.record_starts[index + 1]
        starts = self.example_starts[first : last + 1]
        start, count = int(starts[0]), int(starts[-1] - starts[0])
        ids = np.fromfile(f"{self.stem}.ids", "<i4", count, offset=4 * start)
        trained = np.fromfile(f"{self.stem}.trained", bool, count, offset=start)
        return [Example(ids[a:b], trained[a:b]) for a, b in pairwise(starts - start)]
