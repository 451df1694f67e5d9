"""Read a column of the test data, such as the answers that another system has already given."""

from collections import Counter
from collections.abc import Sequence

from trunktune.answers.decoding import Reply
from trunktune.contenders.completer import Completer
from trunktune.data.cells import BadRecord, MissingColumn, as_text, find_path, get_cell
from trunktune.data.questions import Item
from trunktune.errors import UserError, suggestion


class ColumnCompleter(Completer):
    """Answer each item with the text in a column of the item's record."""

    def __init__(self, title: str, column: str, blank_is_an_answer: bool = False) -> None:
        self.title = title
        self.column = column
        self._blank_is_an_answer = blank_is_an_answer
        self.description = f"the answers in the column '{column}'"

    def complete(self, items: Sequence[Item], max_new_tokens: int | None) -> list[Reply]:
        texts = read_column(items, self.column, f"The rival {self.title}")
        # A column that is blank throughout has not been filled in.
        takes_blanks = self._blank_is_an_answer and any(texts)
        has_answer = [takes_blanks or bool(text) for text in texts]
        if empty_count := has_answer.count(False):
            self.unsupported_reason = (
                f"The column '{self.column}' is empty in {empty_count:,} of the items."
            )
        for index, item in enumerate(items):
            if all(question.earlier_turn for question in item.questions):
                has_answer[index] = False
                self.unsupported_reason = (
                    f"The column '{self.column}' answers only the last turn of a chat. Set "
                    "evaluation.turns: last, or remove the rival."
                )
        return [
            Reply(text) if is_answer else Reply("", "unanswerable")
            for text, is_answer in zip(texts, has_answer, strict=True)
        ]


def read_column(items: Sequence[Item], column: str, needed_by: str) -> list[str]:
    """Return, for each item, the commonest filled cell of `column` in its records, or "".

    `needed_by` names the rival or the config key in an error message.
    """
    try:
        return _commonest_cells(items, column) if items else []
    except BadRecord as error:
        raise UserError(f"{needed_by} reads '{column}', but {error}") from None


def _commonest_cells(items: Sequence[Item], column: str) -> list[str]:
    records = [question.record for item in items for question in item.questions]
    names = {name for record in records for name in record}
    if not find_path(column, names):
        raise BadRecord(f"the test data has no such column. {suggestion(column, names)}")
    texts = []
    missing_errors = []
    for item in items:
        cells = []
        for question in item.questions:
            try:
                cells.append(as_text(get_cell(question.record, column)).strip())
            except MissingColumn as error:
                missing_errors.append(error)
        counts = Counter(filter(None, cells))
        texts.append(max(counts, key=counts.__getitem__, default=""))
    # A JSON record may lack a key, so this is an error only if every record lacks it.
    if len(missing_errors) == len(records):
        raise missing_errors[0]
    return texts
