"""Read a teacher's earlier output as it is now, with all that the user has changed in it."""

import codecs
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from trunktune.commands.generate.answerer import Answer
from trunktune.commands.generate.file_answers import Answering, FileAnswers
from trunktune.commands.generate.journal import Journal
from trunktune.contenders.response_cache import hash_json
from trunktune.data.io.writers import is_json_lines
from trunktune.data.questions import Question
from trunktune.data.record_questions import read_source_questions
from trunktune.runtime.local_files import hash_files, scratch_folder

_UNCHANGED = Answer({})


class LabelledFile:
    """The user may have edited, added, deleted or sorted rows, so none is found by its number."""

    def __init__(self, path: Path, answers: FileAnswers) -> None:
        self._answers = answers
        name = path.with_suffix(".jsonl").name if is_json_lines(path) else path.name
        copy = shutil.copyfile(path, scratch_folder() / name)
        self.hash = hash_files(copy)
        encoding = "utf-8" if _is_utf8(copy) else answers.source.encoding
        self._source = answers.source.model_copy(update={"source": str(copy), "encoding": encoding})
        unread: list[str] = []
        is_answered = answers.answerer.is_answered
        self._rows = [(_key(each), is_answered(each)) for each in self._questions(unread)]
        self.answered_count = sum(answered for _, answered in self._rows)
        is_plain_text = is_json_lines(path) or path.suffix.lower() in (".csv", ".tsv")
        self.has_more_than_cells = bool(unread) or not is_plain_text or self._has_title()
        """Whether writing its rows again may lose something, such as a sheet or a column's type."""

    def answering(self, journal: Journal, is_same_job: bool) -> Answering:
        """Return the pass that asks for the empty rows, unless the same job has given them up."""
        input_keys = [_key(question) for question in self._answers.questions()]
        final_answers = journal.answers if is_same_job else {}
        given_up = {input_keys[i]: answer for i, answer in final_answers.items() if answer.fault}
        known = {}
        for index, (key, is_answered) in enumerate(self._rows):
            if is_answered:
                known[index] = _UNCHANGED
            elif key in given_up:
                known[index] = Answer({}, given_up[key].fault)
        # Only an earlier release leaves half an output. Other rows are missing by the user's will.
        reached = len(input_keys) if journal.output_hash else self._count_reached(input_keys)
        rest = (each for index, each in enumerate(self._answers.questions()) if index >= reached)
        count = len(self._rows) + len(input_keys) - reached
        return Answering(self._answers.answerer, chain(self._questions([]), rest), count, known)

    def _questions(self, notes: list[str]) -> Iterator[Question]:
        answerer = self._answers.answerer
        return read_source_questions(self._source, answerer.pattern, notes, answerer.redact)

    def _has_title(self) -> bool:
        """Return whether more than a header precedes the first record."""
        return not next(self._questions([])).origin.endswith((" row 1", " row 2"))

    def _count_reached(self, input_keys: list[str]) -> int:
        """Return the number of input records up to the last one that this file has."""
        unmatched = Counter(key for key, _ in self._rows)
        reached = 0
        for number, key in enumerate(input_keys, 1):
            if unmatched[key]:
                unmatched[key] -= 1
                reached = number
        return reached


def _key(question: Question) -> str:
    return hash_json(question.history)


def _is_utf8(path: Path) -> bool:
    """It was written as UTF-8, but a spreadsheet may have saved it in the data's own encoding."""
    try:
        with path.open("rb") as file:
            for _ in codecs.iterdecode(file, "utf-8"):
                pass
    except UnicodeError:
        return False
    return True
