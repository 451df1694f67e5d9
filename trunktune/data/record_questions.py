"""Read one question from each row of a source, for a model to answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trunktune.config import PatternConfig, PersonalKind, SourceConfig
from trunktune.data.io.data_file import NumberedRows
from trunktune.data.personal.redactor import Redactor
from trunktune.data.personal.stored_records import RedactedBadRecordLog, with_redacted_messages
from trunktune.data.questions import Question
from trunktune.data.reader import Reader
from trunktune.data.record_reading import open_parts, read_part
from trunktune.data.sources import SourcePart
from trunktune.data.unused_fields import SourceUsage
from trunktune.errors import UserError


def read_source_questions(
    source: SourceConfig, pattern: str | None, notes: list[str], redact: Sequence[PersonalKind] = ()
) -> Iterator[Question]:
    """Yield a question for each row of the source. `pattern` is the value of `prompt.input`."""
    patterns = PatternConfig(input=pattern)
    reader = Reader(source.format, source.columns, patterns, needs_answers=False)
    for part in open_parts(source, reader, notes):
        yield from read_part_questions(part, reader, redact)


def read_part_questions(
    part: SourcePart, reader: Reader, redact: Sequence[PersonalKind] = ()
) -> Iterator[Question]:
    """Yield the question for each row's last answer, in file order even for a chained table.

    Its messages are redacted, but its `record` is not, as that goes into the user's own output.
    """
    redactor = Redactor.of(redact)
    with redactor.errors():
        yield from _read_questions(part, reader, redactor)


def _read_questions(part: SourcePart, reader: Reader, redactor: Redactor) -> Iterator[Question]:
    number_by_row_id: dict[int, int] = {}

    def remember_numbers() -> NumberedRows:
        for number, row in part.rows:
            number_by_row_id[id(row)] = number
            yield number, row

    tracked_part = replace(part, rows=remember_numbers())
    chained_questions = []
    bad_records = RedactedBadRecordLog(suggests_skipping=False, redactor=redactor)
    for record in read_part(tracked_part, reader, bad_records, SourceUsage()):
        conversation = with_redacted_messages(record, redactor)
        messages = conversation.messages
        if messages[-1].role == "text":
            raise UserError(f"{conversation.origin} is raw text, which has no prompt to answer.")
        last_answer_by_row = {messages[index].row: index for index in conversation.answers()}
        questions = [Question(conversation, index) for index in last_answer_by_row.values()]
        if record.reader.links:
            chained_questions += questions
        else:
            number_by_row_id.clear()  # Only a chained table is sorted, so memory need not grow.
            yield from questions
    yield from sorted(chained_questions, key=lambda question: number_by_row_id[id(question.record)])
