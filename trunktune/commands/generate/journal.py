"""The journal beside an output, with which the same command resumes or fills empty rows.

Its first line identifies the job. Then comes a line for each final answer, and one with the
output's hash each time that the output has been written.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trunktune.commands.generate.answerer import Answer
from trunktune.errors import UserError
from trunktune.runtime.local_files import hash_files, json_line

READING_KEYS = ("format", "columns", "encoding")
"""Every journal records these keys of the config's `data`, by which the input was read."""


@dataclass(frozen=True)
class Job:
    input_hash: str
    reading: dict[str, Any]
    identity: str


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


class Journal:
    """It has no `job` if there is no file, and the file is made only with the first answers."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.path = journal_path(output)
        self.job: Job | None = None
        self.answers: dict[int, Answer] = {}
        self.output_hash: str | None = None
        self.is_of_earlier_release = False
        """Those releases wrote straight to the output, and so may have left half of it."""
        self._is_on_disk = self.path.is_file() and self.path.stat().st_size > 0
        if self._is_on_disk:
            self._read()

    @property
    def owns_output(self) -> bool:
        """Whether the output exists, and this job wrote it. The user may have edited it since."""
        return self.output.is_file() and (bool(self.output_hash) or self.is_of_earlier_release)

    def start(self, job: Job) -> None:
        """Begin another job. The earlier one's file stays until there is something to record."""
        self.job = job
        self.answers = {}
        self._is_on_disk = False

    def add(self, answers: Mapping[int, Answer]) -> None:
        """Record the final ones among these answers, by the indices of their records."""
        self._append(
            [[index, vars(answer)] for index, answer in answers.items() if answer.is_final]
        )

    def record_output(self) -> None:
        self._append([{"output_hash": hash_files(self.output)}])

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _append(self, entries: list[Any]) -> None:
        assert self.job
        if not entries:
            return
        with self.path.open("ab" if self._is_on_disk else "wb") as file:
            # The line break ends the half line that a killed process may have left.
            file.write(b"\n" if self._is_on_disk else json_line(asdict(self.job)))
            file.writelines(map(json_line, entries))
        self._is_on_disk = True

    def _read(self) -> None:
        with self.path.open("rb") as file:
            self._read_header(file.readline())
            for line in file:
                with suppress(ValueError):  # A process that was killed leaves half a line.
                    self._read_entry(json.loads(line))

    def _read_header(self, line: bytes) -> None:
        try:
            header = json.loads(line)
            self.is_of_earlier_release = isinstance(header, list)
            if self.is_of_earlier_release:
                input_hash, settings, identity = header
                self.job = Job(input_hash, {key: settings[key] for key in READING_KEYS}, identity)
            else:
                self.job = Job(**header)
        except (ValueError, TypeError, LookupError):
            raise UserError(
                f"{self.path} exists, but this command needs that name to record its progress. "
                "Move that file, or name another output."
            ) from None

    def _read_entry(self, entry: Any) -> None:
        if isinstance(entry, dict):
            self.output_hash = entry["output_hash"]
        else:
            index, fields = entry
            self.answers[index] = Answer(**fields)
