"""Answer a file's records with a stored model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from trunktune.answers.decoding import MIN_STORED_TOKEN_LIMIT, Reply
from trunktune.commands.generate.answerer import Answer, Answerer, with_cells
from trunktune.contenders.model import Model
from trunktune.contenders.response_cache import hash_json
from trunktune.data.conversation import Row
from trunktune.data.questions import Question


class ModelAnswerer(Answerer):
    """`configured_limit` is `evaluation.max_new_tokens`, which earlier releases used as it was."""

    def __init__(self, model: Model, configured_limit: int | None = None) -> None:
        self.model = model
        self.pattern = model.stored.manifest.patterns.input
        self.redact = model.redactor.kinds
        self.notes = model.notes
        self.identity = self._identity_under(model.token_limit)
        is_constrained = model.answer_type.is_constrained
        earlier_default = model.token_limit if is_constrained else MIN_STORED_TOKEN_LIMIT
        self.earlier_identity = self._identity_under(configured_limit or earlier_default)

    def blank_cells(self, question: Question) -> Row:
        return self.model.output_fields(Reply(""))

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        return [Answer(*result) for result in self.model.predict_questions(questions)]

    def output_row(self, question: Question, cells: Row) -> Row:
        cells = self.blank_cells(question) | cells  # An earlier release's journal lacks some.
        if "confidence" in cells and not self.model.spec.calibration:
            cells = cells | {"confidence": None}  # An earlier release's journal has a number.
        return with_cells(question.record, cells, reserved=["truncated"])

    def files(self) -> Iterator[Path]:
        yield from self.model.path.rglob("*")
        base = Path(self.model.spec.base.id)
        if base.is_absolute():
            yield from base.rglob("*")

    def _identity_under(self, token_limit: int) -> str:
        manifest = self.model.stored.manifest
        labels = manifest.form.labels if manifest.form else []
        precision = self.model.spec.base.precision
        return hash_json([manifest.weights_digest, self.pattern, precision, token_limit, labels])
