"""Count what `data.redact` finds in real texts, and time it on them and on its worst cases.

    python benchmarks/redaction.py FILE...

Every value that is found is printed with its context, so that false alarms can be counted by eye.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trunktune.data.io import read_rows
from trunktune.data.io.data_file import DataFile
from trunktune.data.personal.kinds import KINDS
from trunktune.data.personal.redactor import Redactor

WORST_CASES = [
    "a",
    "a@",
    "a.b@c.",
    "1",
    "1 ",
    "4111 ",
    "DE12 ",
    "+1 ",
    "tel 0123 4567 8901, ",
    '["',
]


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif value is not None:
        yield str(value)


def seconds_for(redactor: Redactor, value: Any) -> float:
    started = time.process_time()
    redactor.value(value)
    return time.process_time() - started


def main(paths: list[str]) -> None:
    redactor = Redactor.of(KINDS)
    redactor.value([kind.stand_in for kind in KINDS.values()])  # This loads the validators.
    rows = []
    for path in paths:
        file = DataFile(path, Path(path).name, "utf-8", lambda header: True, [])
        rows += [row for _, row in read_rows(file) if isinstance(row, dict)]
    texts = list(texts_in(rows))
    for text in dict.fromkeys(texts):
        if redactor.text(text) != text:
            for name, kind in KINDS.items():
                for start, end in kind.find(text, ""):
                    print(name, repr(text[max(start - 30, 0) : start]), repr(text[start:end]))
    megabytes = sum(map(len, texts)) / 1e6
    speed = megabytes / seconds_for(redactor, rows)
    print(f"{len(rows):,} rows, {megabytes:.1f} million characters, {speed:.1f} million a second")
    for piece in WORST_CASES:
        times = [seconds_for(redactor, piece * (size // len(piece))) for size in (25_000, 100_000)]
        print(
            f"{piece!r} repeated: {times[0]:.3f} s for 25,000 characters, {times[1]:.3f} s for 4x"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
