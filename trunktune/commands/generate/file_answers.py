"""Answer the records of a file in batches, and yield the output's rows in the same order."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from trunktune.commands.generate.answerer import Answer, Answerer
from trunktune.commands.generate.journal import Journal
from trunktune.config import PatternConfig, SourceConfig
from trunktune.data.conversation import Row
from trunktune.data.formats import FORMATS
from trunktune.data.io.writers import TableShape
from trunktune.data.questions import Question
from trunktune.data.reader import Reader
from trunktune.data.record_questions import read_source_questions
from trunktune.errors import UserError, suggestion
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.progress import combined_progress

RECORDS_PER_BATCH = 256


class FileAnswers:
    """The answers to one file, which is read once at the start so that a bad record shows early."""

    def __init__(self, source: SourceConfig, answerer: Answerer) -> None:
        self.input = Path(source.source)
        # The file is read more than once, and the user may save it again in between.
        copy = shutil.copyfile(self.input, scratch_folder() / self.input.name)
        self.source = source.model_copy(update={"source": str(copy)})
        self.answerer = answerer
        self.notes = list(answerer.notes)
        self.shape = TableShape()
        new_columns: Row = {}
        for question in self.questions(self.notes):
            blank = answerer.blank_cells(question)
            row = answerer.output_row(question, blank)
            self.shape.add(row)
            for name in blank:
                if name in row and name not in question.record:
                    new_columns[name] = None
        self.shape.put_last(new_columns)
        self._check_mapped_columns([name for name in self.shape.types if name not in new_columns])

    def questions(self, notes: list[str] | None = None) -> Iterator[Question]:
        answerer = self.answerer
        notes = [] if notes is None else notes
        return read_source_questions(self.source, answerer.pattern, notes, answerer.redact)

    def answering(self, journal: Journal | None = None) -> "Answering":
        """Return the pass over the whole file, which asks for what the journal lacks."""
        known = journal.answers if journal else {}
        return Answering(self.answerer, self.questions(), self.shape.rows, known, journal)

    def _check_mapped_columns(self, header: list[str]) -> None:
        """Refuse an input that lacks a part of the prompt, which would be left out in silence."""
        source = self.source
        patterns = PatternConfig(input=self.answerer.pattern)
        reader = Reader(source.format, source.columns, patterns, needs_answers=False)
        format_name = reader.recognise(header)
        prompt_fields = {"system", *(FORMATS[format_name].optional if format_name else ())}
        for name, column in source.columns.items():
            if name in prompt_fields - {"rejected"} and not reader.fields.column(name, header):
                raise UserError(
                    f"data.columns maps {name} to '{column}', but {self.input.name} has no such "
                    f"column, so its prompts would lack that part. {suggestion(column, header)} "
                    "Rename the column, or add an empty one."
                )


class Answering:
    """One pass over `count` questions. Those whose indices are in `known` are not asked."""

    def __init__(
        self,
        answerer: Answerer,
        questions: Iterable[Question],
        count: int,
        known: Mapping[int, Answer] | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.answerer = answerer
        self.questions = questions
        self.count = count
        self.known = known or {}
        self.journal = journal
        self.notes: list[str] = []
        self.is_complete = True
        """Whether a retry would change nothing."""
        self.has_gaps = False
        """Whether a record that has a question has no good answer."""

    def batches(self) -> Iterator[list[Row]]:
        remaining = self.count - len(self.known)
        origins_by_fault = defaultdict(list)
        questions = enumerate(self.questions)
        self.answerer.expect(remaining)
        with combined_progress("Answers", remaining):
            while batch := dict(islice(questions, RECORDS_PER_BATCH)):
                new = self._ask({index: batch[index] for index in batch if index not in self.known})
                rows = []
                for index, question in batch.items():
                    answer = new[index] if index in new else self.known[index]
                    if answer.fault:
                        origins_by_fault[answer.fault].append(question.origin)
                        self.has_gaps |= not question.is_blank(True)
                    self.is_complete &= answer.is_final
                    rows.append(self.answerer.output_row(question, answer.cells))
                yield rows
        for fault, origins in origins_by_fault.items():
            self.notes.append(f"{len(origins):,} records {fault} (first: {origins[0]}).")

    def _ask(self, questions: dict[int, Question]) -> dict[int, Answer]:
        if not questions:
            return {}
        answers = dict(zip(questions, self.answerer.answer([*questions.values()]), strict=True))
        if self.journal:
            self.journal.add(answers)
        return answers
