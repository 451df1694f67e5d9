"""Choose the records that are most worth labelling, as a table that a person can fill in."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from trunktune.answers.decoding import Reply
from trunktune.commands.generate.answerer import with_cells
from trunktune.commands.select.candidates import find_candidates, find_labelled
from trunktune.commands.select.coverage import choose_covering
from trunktune.commands.select.embedding import ask_model, embed
from trunktune.config import Config, PatternConfig
from trunktune.contenders.model import Model
from trunktune.contenders.training_examples import history_text
from trunktune.data.cells import find_column, find_path, get_cell, is_blank
from trunktune.data.conversation import Row
from trunktune.data.correction_rows import (
    ANSWER_COLUMN,
    CorrectionReader,
)
from trunktune.data.formats.api_log import is_logged
from trunktune.data.io.writers import TableShape
from trunktune.data.patterns import columns_of
from trunktune.data.questions import Question
from trunktune.data.record_questions import read_source_questions
from trunktune.errors import UserError, counted

MIN_CANDIDATE_LIMIT = 10_000
CANDIDATES_PER_CHOICE = 10


class Selection:
    """The choice of `count` records from an input. Making one reads and checks the whole input."""

    def __init__(self, config: Config, source: Path, count: int, model: Model | None) -> None:
        self._config = config
        self._count = count
        self._model = model
        data = config.data
        self._with_system = data.identity == "with_system"
        self._reader = CorrectionReader(data, config.prompt.only(PatternConfig))
        input_config = data.for_input(source)
        notes: list[str] = []
        self._labelled = find_labelled(config)
        self._candidates = find_candidates(
            lambda: read_source_questions(input_config, config.prompt.input, notes, data.redact),
            self._labelled.hashes,
            max(MIN_CANDIDATE_LIMIT, CANDIDATES_PER_CHOICE * count),
            data.identity,
            config.seed,
        )
        self.notes = [*dict.fromkeys(notes), *self._candidates.notes]
        questions = self._candidates.questions
        if not questions:
            raise UserError(" ".join([f"{source.name} has no question to label.", *self.notes]))
        if len(questions) < count:
            self.notes.append(
                f"The choice is all that is left: {counted(len(questions), 'record')}."
            )
        self.answer_columns = self._columns_to_fill(questions)

    def largest_shape(self) -> TableShape:
        """Return a shape that any choice fits into, to refuse an output before the long work."""
        return self.shape_of(self._row(question, None) for question in self._candidates.questions)

    def shape_of(self, rows: Iterable[Row]) -> TableShape:
        return TableShape.of(rows, last=["prediction", "confidence", *self.answer_columns])

    def rows(self) -> list[Row]:
        """Return the chosen records. The most useful come first, so a person may stop early."""
        candidates = self._candidates.questions
        questions = [*candidates, *self._labelled.sample]
        view = ask_model(self._model, questions) if self._model else None
        texts = [history_text(question, self._with_system) for question in questions]
        points = embed(texts, view.states if view else None, self._config.seed)
        weights = np.array(self._candidates.repeats, np.float32)
        if view:
            # Doubt at most doubles a weight. With more, the choice crowds into a few hard labels.
            weights *= 1 + view.doubt[: len(candidates)]
        labelled_points = points[len(candidates) :]
        chosen = choose_covering(points[: len(candidates)], weights, labelled_points, self._count)
        replies: Sequence[Reply | None] = [None] * len(chosen)
        if view and view.replies:
            replies = [view.replies[index] for index in chosen]
        elif self._model:
            asked = [candidates[index] for index in chosen]
            replies = self._model.reply(asked, self._model.token_limit)
        pairs = zip(chosen, replies, strict=True)
        return [self._row(candidates[index], reply) for index, reply in pairs]

    def _columns_to_fill(self, questions: Sequence[Question]) -> list[str]:
        """Prefer a table's own output columns, with which the workbook can be a source as well.

        If those hold anything, only another column can show what the person has filled in. So it
        is for sets of labels, where an empty cell is an answer too.
        """
        if self._config.answers.type == "multilabel":
            return [ANSWER_COLUMN]
        names = list(columns_of(self._config.prompt.output))
        for question in questions:
            record = question.record
            cells = [get_cell(record, name) for name in names if find_path(name, record)]
            is_table = question.conversation.is_from_table
            if not is_table or is_logged(record) or not all(map(is_blank, cells)):
                return [ANSWER_COLUMN]
        return [find_column(name, questions[0].record) or name for name in names] or [ANSWER_COLUMN]

    def _row(self, question: Question, reply: Reply | None) -> Row:
        record = question.record
        added = self._reader.added_prompt(question, self._with_system)
        fields = self._model.output_fields(reply) if self._model and reply else {}
        added["prediction"] = fields.get("prediction", "")
        added["confidence"] = fields.get("confidence")
        if self.answer_columns == [ANSWER_COLUMN]:
            return with_cells(record, added | {ANSWER_COLUMN: ""})
        return with_cells(record, added) | dict.fromkeys(self.answer_columns, "")
