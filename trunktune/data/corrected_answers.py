"""The answer that a correction puts in the place of a record's own, as it is stored with it.

The record's rows stay as they were, so a rival's `column` still has the answer that it gave.
"""

from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from trunktune.data.conversation import Conversation, Message, Row
from trunktune.data.patterns import cells_for, fill_pattern


class CorrectedAnswer(TypedDict):
    """`index` is that of the message to replace, and `origin` the correction's file and row."""

    index: int
    origin: str
    text: str
    cells: NotRequired[Row]
    """The columns of `prompt.output`, if the correction has them."""
    reasoning: NotRequired[str]
    tool_calls: NotRequired[list[dict[str, Any]]]


def put_answer(
    conversation: Conversation,
    corrected: CorrectedAnswer,
    output_pattern: str | None,
) -> None:
    """Replace a message. In a table, the answer gets the literal text of `prompt.output`."""
    old = conversation.messages[corrected["index"]]
    text = corrected["text"]
    cells = corrected.get("cells")
    if output_pattern and old.cells is not None and not cells:
        # A person may have copied a whole answer, with the literal text around its cells.
        cells = cells_for(text, output_pattern)
    if output_pattern and old.cells is not None and cells:
        new = fill_pattern(output_pattern, cells, "assistant")
    else:
        new = Message("assistant", text, reasoning=corrected.get("reasoning", ""))
    conversation.messages[corrected["index"]] = replace(
        old,
        content=new.content,
        cells=new.cells,
        trusted=new.trusted,
        reasoning=new.reasoning,
        tool_calls=corrected.get("tool_calls", []),
        corrected_by=corrected["origin"],
    )
