"""Write a file's answers to the output, and take up whatever an earlier attempt left there."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from trunktune.commands.generate.file_answers import RECORDS_PER_BATCH, Answering, FileAnswers
from trunktune.commands.generate.journal import READING_KEYS, Job, Journal
from trunktune.commands.generate.labelled_file import LabelledFile
from trunktune.data.io.writers import TableShape, check_table_fits, table_writer
from trunktune.errors import UserError
from trunktune.runtime.local_files import hash_files, json_line
from trunktune.runtime.outputs import OutputChangedError, check_output, is_stream, write_output


@dataclass(frozen=True)
class Written:
    """Of the output's `rows`, some were `resumed` from an earlier attempt."""

    rows: int
    resumed: int
    is_complete: bool
    notes: list[str]


def write_answers(
    answers: FileAnswers, output: Path, overwrite: bool, inputs: Iterable[Path] = ()
) -> Written:
    """Write the output, which replaces none of `inputs` unless this same job wrote that file."""
    return _OutputFile(answers, output, overwrite, inputs).write()


class _OutputFile:
    def __init__(
        self, answers: FileAnswers, path: Path, overwrite: bool, inputs: Iterable[Path]
    ) -> None:
        self.answers = answers
        self.answerer = answers.answerer
        self.path = path
        self.overwrite = overwrite
        self.own_inputs = [answers.input, *self.answerer.files()]
        self.all_inputs = [*self.own_inputs, *inputs]
        check_output(path, self.own_inputs)
        check_table_fits(path, answers.shape)
        self.notes: list[str] = []
        reading = answers.source.model_dump(include=set(READING_KEYS))
        if answers.source.drop:  # An earlier release's journal has no such key.
            reading["drop"] = answers.source.drop
        self.job = Job(hash_files(Path(answers.source.source)), reading, self.answerer.identity)
        self.journal = Journal(path)
        self.is_same_job = self.journal.job == self.job
        if self.journal.is_of_earlier_release and self.answerer.earlier_identity:
            earlier_job = replace(self.job, identity=self.answerer.earlier_identity)
            self.is_same_job |= self.journal.job == earlier_job
            # That release marked no truncated answer, and may have had a lower token limit.
            known = self.journal.answers.items()
            self.journal.answers = {index: answer for index, answer in known if not answer.fault}

    def write(self) -> Written:
        journal = self.journal
        # A repeated command may still have its --overwrite, which then must not cost any edits.
        if journal.owns_output and (self.is_same_job or not self.overwrite):
            assert journal.job
            if journal.job.input_hash != self.job.input_hash:
                raise UserError(
                    f"{self.path} exists, and was written from another input, or from this one "
                    "before it changed. Name another file."
                )
            if self.answerer.fills_gaps and (written := self._fill_gaps()):
                return written
            if self.is_same_job:  # An earlier release left half of it, which may have edits.
                if self.path.stat().st_size:
                    self._back_up("was left by the interrupted command")
                self.path.unlink()
        return self._answer_input()

    def _answer_input(self) -> Written:
        answers = self.answers
        if not self.is_same_job:
            self.journal.start(self.job)
        journal = None if is_stream(self.path) else self.journal
        answering = answers.answering(journal)
        with write_output(self.path, self.all_inputs, self.overwrite) as file:
            self._write_table(file, answering, answers.shape.types)
            if self.journal.owns_output and hash_files(self.path) != self.journal.output_hash:
                self._back_up("may have been edited")
        return self._finish(answering, journal)

    def _fill_gaps(self) -> Written | None:
        """Fill the empty rows of the output. Return None for half an output that is unreadable."""
        while True:
            try:
                labelled = LabelledFile(self.path, self.answers)
            except UserError:
                if self.journal.output_hash or not self.is_same_job:
                    raise
                return None
            answering = labelled.answering(self.journal, self.is_same_job)
            if labelled.answered_count == answering.count:
                return self._finish(answering, self.journal)
            try:
                with write_output(self.path, self.own_inputs) as file:
                    self._write_table(file, answering, ())
                    if hash_files(self.path) != labelled.hash:
                        raise OutputChangedError(self.path)
                    if labelled.has_more_than_cells and labelled.hash != self.journal.output_hash:
                        self._back_up("may hold more than its table, such as a title or a sheet")
            except OutputChangedError:
                continue  # The user has just saved it. The teacher's responses are cached.
            return self._finish(answering, self.journal)

    def _write_table(self, file: BinaryIO, answering: Answering, columns: Iterable[str]) -> None:
        """Collect all rows on disk first, as the answers decide some columns and their types."""
        shape = TableShape({column: set() for column in columns})
        with TemporaryFile() as collected:
            for rows in answering.batches():
                for row in rows:
                    shape.add(row)
                    collected.write(json_line(row))
            collected.seek(0)
            with table_writer(file, self.path, shape) as writer:
                while lines := list(islice(collected, RECORDS_PER_BATCH)):
                    writer.write([json.loads(line) for line in lines])
        answering.notes += writer.notes

    def _back_up(self, reason: str) -> None:
        """Copy the output under a name that is free, and that no run takes for data."""
        names = (f"{self.path.name}.bak{number if number > 1 else ''}" for number in count(1))
        backup = next(path for path in map(self.path.with_name, names) if not path.exists())
        with self.path.open("rb") as source, write_output(backup, (), overwrite=False) as copy:
            shutil.copymode(self.path, copy.name)
            shutil.copyfileobj(source, copy)
        self.notes.append(f"The earlier {self.path.name} {reason}, and is kept as {backup}.")

    def _finish(self, answering: Answering, journal: Journal | None) -> Written:
        if journal and self.answerer.fills_gaps and answering.has_gaps:
            journal.record_output()
        elif journal:
            journal.remove()
        notes = [*self.notes, *answering.notes]
        return Written(answering.count, len(answering.known), answering.is_complete, notes)
