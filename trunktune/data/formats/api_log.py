"""An `api_log` record is a logged request with its reply, as `data/logs` makes a row of them."""

from collections.abc import Sequence
from typing import Any

from trunktune.data.cells import (
    LeftOut,
    as_list,
    as_text,
    find_path,
    parse_flag,
    parse_structure,
)
from trunktune.data.chat_messages import read_messages
from trunktune.data.conversation import Conversation, Message, Role, Row
from trunktune.data.fields import Fields
from trunktune.data.formats.data_format import Format, Parents
from trunktune.data.logs.entry import as_object, as_time
from trunktune.data.patterns import cells_for, columns_of, fill_pattern
from trunktune.data.tool_calls import read_tool_call, read_tools

_BOOKKEEPING = ("logged_model", "logged_prompt_tokens", "logged_answer_tokens", "user", "record")


def is_logged(row: Row) -> bool:
    """Return whether the row is a log's entry, whose answer is therefore a model's."""
    return "logged_model" in row


class ApiLog(Format):
    """`audit`, `select` and `generate` write these rows too, and their files can be read back."""

    name = "api_log"
    needs = ("prompt", "output")
    optional = ("system", "history", "tools")
    marks = ()

    @staticmethod
    def row_left_out(reason: str) -> Row:
        """Return the row for an entry that no correction can save, so that it is still counted."""
        return {"prompt": "", "answer": "", "logged_model": "", "left_out": reason}

    def may_be_guessed(self, fields: Fields, header: Sequence[str]) -> bool:
        return "logged_model" in header

    def read(self, fields: Fields, conversation: Conversation, parents: Parents) -> None:
        (row,) = conversation.rows
        fields.used.update([*_BOOKKEEPING, *fields.pattern_columns])
        prompt = as_text(fields.get(row, "prompt", required=True))
        history = as_list(parse_structure(fields.get(row, "history"), "the history"))
        problem = as_text(fields.get(row, "left_out"))
        if problem and not (prompt or history or conversation.messages):
            raise LeftOut(problem)
        if history:
            read_messages(history, conversation)
        # An earlier answer has an entry of its own, and may be one that must not be learnt.
        for message in conversation.messages:
            message.trained = message.role != "assistant"
        if prompt or not history:
            record = as_object(row.get("record"))
            conversation.append(_in_pattern(prompt, fields.patterns.input, "user", record))

        text = as_text(fields.get(row, "output", required=True))
        calls = as_list(parse_structure(fields.get(row, "answer_calls"), "the answer's calls"))
        answer = _in_pattern(text, None if calls else fields.patterns.output, "assistant", {})
        answer.tool_calls = [
            read_tool_call(call) | {"id": f"last{number:05}"} for number, call in enumerate(calls)
        ]
        conversation.append(answer)
        conversation.tools = read_tools(fields.get(row, "tools"))
        conversation.time = as_time(row.get("timestamp"))
        conversation.train_only = bool(parse_flag(fields.get(row, "train_only")))
        conversation.needs_correction = problem if problem and answer.is_empty else None


def _in_pattern(text: str, pattern: str | None, role: Role, record: dict[str, Any]) -> Message:
    """Make the message as a model of a table was given it, so that it matches that table's rows."""
    if not pattern:
        return Message(role, text)
    if record and all(find_path(column, record) for column in columns_of(pattern)):
        return fill_pattern(pattern, record, role)
    cells = cells_for(text, pattern)
    return fill_pattern(pattern, cells, role) if cells else Message(role, text)
