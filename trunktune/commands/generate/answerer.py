"""The interface through which `generate` asks a stored model or a teacher."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trunktune.config import PersonalKind
from trunktune.data.conversation import Row
from trunktune.data.questions import Question


@dataclass(frozen=True)
class Answer:
    """The new cells of one record. Journals store these fields, so their names cannot change."""

    cells: Row
    fault: str = ""
    """What went wrong, as the end of a sentence that begins with a number of records."""
    is_final: bool = True
    """An answer is not final if a retry may give a better one."""


class Answerer(ABC):
    pattern: str | None
    """The `prompt.input` that makes a question of a record."""
    redact: Sequence[PersonalKind] = ()
    """The kinds of personal data that it does not get to read."""
    identity: str
    """A hash of all that would change the answers. Journals store it."""
    earlier_identity: str | None = None
    """The `identity` that an earlier release gave the same job, if it may differ."""
    notes: Sequence[str] = ()
    """What the user should know about all of its answers."""
    fills_gaps: bool = False
    """Whether its output is data to edit by hand, of which a repeat fills only the empty rows."""

    @abstractmethod
    def blank_cells(self, question: Question) -> Row:
        """Return the cells of a record that has no answer."""

    @abstractmethod
    def answer(self, questions: Sequence[Question]) -> list[Answer]: ...

    @abstractmethod
    def output_row(self, question: Question, cells: Row) -> Row: ...

    def expect(self, questions: int) -> None:  # noqa: B027
        """Learn how many questions will come in all."""

    def is_answered(self, question: Question) -> bool:
        """Return whether a record of its own output has an answer. This is for `fills_gaps`."""
        return False

    def files(self) -> Iterable[Path]:
        """Return the files that it reads, which no output may replace."""
        return ()


def with_cells(record: Row, cells: Row, reserved: Collection[str] = ()) -> Row:
    """Add cells to a record. A column that they would overwrite is kept as `earlier_NAME`.

    So is a column with a `reserved` name, which only some records get.
    """

    def free_name(column: str) -> str:
        name = column
        while name in cells or name in reserved or (name != column and name in record):
            name = f"earlier_{name}"
        return name

    return {free_name(column): value for column, value in record.items()} | cells
