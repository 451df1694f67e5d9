"""Turn a chat request into the question that evaluation would have asked the model."""

from typing import Any

from trunktune.commands.serve.api_errors import bad_parameter
from trunktune.data.cells import BadRecord
from trunktune.data.chat_messages import read_messages
from trunktune.data.conversation import Conversation, Message, Role
from trunktune.data.patterns import columns_of, fill_pattern, only_column
from trunktune.data.personal.redactor import Redactor
from trunktune.data.questions import Question
from trunktune.data.tool_calls import read_tools
from trunktune.export.serving_rules import ServingRules
from trunktune.models.stored import ModelManifest

_MESSAGE_KEYS = ("role", "content", "tool_calls", "tool_call_id", "name", "reasoning_content")


def chat_question(body: dict[str, Any], manifest: ModelManifest) -> Question:
    """Read a valid request as it was sent, since the order of a tool's keys shows in the prompt."""
    rules = ServingRules.of_stored(manifest)
    redactor = Redactor.of(manifest.redact)
    messages = _read_messages(body["messages"])
    if rules.ignores_system:
        messages = [message for message in messages if message.role != "system"]
    if not messages or messages[-1].role == "assistant":
        raise bad_parameter("messages", "The chat must end with a user's or a tool's message.")
    tools = [] if body.get("tool_choice") == "none" else _read_tools(body.get("tools"))
    if manifest.form and manifest.frame and manifest.frame.is_single_turn:
        if tools:
            problem = "This model gives labels or JSON, and calls no tools."
            raise bad_parameter("tools", problem, "unsupported_value")
        messages = _without_history(messages)

    chat = Conversation(tools=tools, rows=[{}], origin="the request")
    if rules.data_system:
        chat.append(Message("system", rules.data_system))
    for message in messages:
        chat.append(_as_trained(message, rules, manifest.patterns.output, redactor))
    chat.append(Message("assistant", "", final=True))
    question = Question(redactor.prompts_in(chat), len(chat.messages) - 1)
    if question.is_blank(counts_system_text=not rules.ignores_system):
        raise bad_parameter("messages", "The user's message is empty.")
    return question


def _read_messages(sent: list[dict[str, Any]]) -> list[Message]:
    chat = Conversation()
    entries = [{key: message.get(key) for key in _MESSAGE_KEYS} for message in sent]
    for entry in entries:
        if isinstance(entry["content"], list):
            entry["content"] = "".join(part[part["type"]] for part in entry["content"])
    try:
        read_messages(entries, chat)
    except BadRecord as error:
        raise bad_parameter("messages", str(error)) from None
    return chat.messages


def _read_tools(sent: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    try:
        return read_tools([{"function": tool["function"]} for tool in sent or []])
    except BadRecord as error:
        raise bad_parameter("tools", str(error)) from None


def _without_history(messages: list[Message]) -> list[Message]:
    """Drop the earlier model's examples. This one was trained and calibrated without any."""
    questions = [message for message in messages if message.role == "user"]
    if not questions or messages[-1].role == "tool":
        raise bad_parameter("messages", "This model answers only a user's message.")
    return [*(message for message in messages if message.role == "system"), questions[-1]]


def _as_trained(
    message: Message, rules: ServingRules, output_pattern: str | None, redactor: Redactor
) -> Message:
    """Make a table's message from its cells, so that only the config's own text is trusted.

    The cells are redacted under their columns' names, as they were in training.
    """
    pattern = rules.pattern
    if not pattern:
        return message
    if message.role == "assistant" and output_pattern and not message.tool_calls:
        return _refilled(message.content, output_pattern, "assistant", redactor) or message
    if message.role != "user":
        return message
    if column := only_column(pattern):
        return fill_pattern(
            pattern, redactor.value({column: rules.cell_in(message.content)}), "user"
        )
    if refilled := _refilled(message.content, pattern, "user", redactor):
        return refilled
    raise bad_parameter(
        "messages",
        f"This model reads the columns {list(columns_of(pattern))}. Write the user's message as "
        f"{pattern!r}, or send them as a record to /predict.",
    )


def _refilled(text: str, pattern: str, role: Role, redactor: Redactor) -> Message | None:
    """Return the message that the pattern makes of the text's cells, if the text follows it.

    Where a cell holds a separator, any reading gives the same text, so the first one serves.
    """
    marked = fill_pattern(pattern, {name: f"\0{name}\0" for name in columns_of(pattern)}, role)
    pieces = marked.content.split("\0")
    literals, columns = pieces[::2], pieces[1::2]
    if not columns:
        return None
    start, *separators, end = literals
    # Callers trim their messages.
    start = start if text.startswith(start) else start.lstrip()
    end = end if text.endswith(end) else end.rstrip()
    rest = text.removeprefix(start).removesuffix(end)
    cells = []
    for separator in separators:
        cell, _, rest = rest.partition(separator) if separator else ("", "", rest)
        cells.append(cell)
    row = dict(zip(columns, [*cells, rest], strict=True))
    if fill_pattern(pattern, row, role).content.strip() != text.strip():
        return None
    return fill_pattern(pattern, redactor.value(row), role)
