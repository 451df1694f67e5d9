"""The labels or the JSON Schema that a model's answers must follow, as they are stored."""

from typing import Any

from trunktune.artifacts import Stored


class AnswerForm(Stored):
    """A form has either `labels`, with the commonest first, or a `json_schema`.

    It is plain data. `trunktune.answers.answer_type_for` gives the code that works with it.
    """

    labels: list[str] = []
    label_separator: str | None = None
    """Only a form whose answers are sets of labels has this, to split the data's cells."""
    max_labels: int | None = None
    """The most labels that a model may list in one answer, so that a loop comes to an end."""
    json_schema: dict[str, Any] | None = None
    separators: tuple[str, str] = (", ", ": ")
    """What JSON answers have after an item, and after a key."""
    spaces_after_prompts: int = 0
    """How many spaces end most training prompts. A template may hand them to the answer."""
