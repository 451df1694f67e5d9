"""Read lists of messages, in OpenAI's or ShareGPT's form, with their tools."""

from typing import Any

from trunktune.data.cells import BadRecord, as_structure, as_text
from trunktune.data.conversation import Conversation, Message, Role

ROLES: dict[str, Role] = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human", "prompter"], "user"),
    **dict.fromkeys(["assistant", "gpt", "bot", "model", "ai", "chatgpt"], "assistant"),
    **dict.fromkeys(["function_call", "tool_call"], "assistant"),
    **dict.fromkeys(["tool", "function", "observation", "ipython"], "tool"),
    **dict.fromkeys(["function_response", "tool_response"], "tool"),
}


def read_messages(value: Any, conversation: Conversation) -> None:
    entries = as_structure(value, "the list of messages")
    if not isinstance(entries, list) or not entries:
        raise BadRecord('the messages must be a list such as [{"role": "user", "content": "…"}].')
    waiting: list[dict[str, Any]] = []
    calls_made = 0
    for number, entry in enumerate(entries, 1):
        try:
            message = _message(entry)
        except BadRecord as error:
            raise BadRecord(f"message {number}: {error}") from None
        for call in message.tool_calls:
            calls_made += 1
            call["id"] = call["id"] or f"call{calls_made:05}"  # Mistral wants nine characters.
        if message.role == "tool" and waiting:
            place = next((i for i, c in enumerate(waiting) if c["id"] == message.tool_call_id), 0)
            call = waiting.pop(place)
            message.tool_call_id, message.name = call["id"], call["function"]["name"]
        elif message.role != "tool":
            waiting = list(message.tool_calls)
        conversation.append(message)


def as_chat(value: Any, role: Role) -> list[Any]:
    """A cell that holds either messages or the text of one."""
    if isinstance(value, str) and is_chat_text(value):
        value = as_structure(value, "the list of messages")
    if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        return value
    return [{"role": role, "content": as_text(value)}]


def is_chat_text(text: str) -> bool:
    """Whether it is a list of messages as a flat file holds one, and not just any JSON."""
    if not text.lstrip().startswith("["):
        return False
    try:
        read_messages(text, Conversation())
    except BadRecord:
        return False
    return True


def ends_with_answer(messages: Any) -> bool:
    chat = Conversation()
    read_messages(messages, chat)
    return chat.messages[-1].role == "assistant"


def read_tools(value: Any) -> list[dict[str, Any]]:
    tools = as_structure(value, "the list of tools") or []
    tools = [as_structure(tool, "a tool") for tool in _listed(tools)]
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    if not all(isinstance(function, dict) and function.get("name") for function in functions):
        raise BadRecord('each tool must be an object such as {"name": "…", "parameters": {…}}.')
    return [{"type": "function", "function": function} for function in functions]


def _message(entry: Any) -> Message:
    if not isinstance(entry, dict):
        raise BadRecord('it must be an object such as {"role": "user", "content": "…"}.')
    given = {key.strip().lower(): value for key, value in entry.items() if value is not None}
    name = str(given.get("role", given.get("from", ""))).strip().lower()
    if name not in ROLES:
        raise BadRecord(f"unknown role '{name}'. Use one of: {', '.join(ROLES)}.")
    calls = given.get("tool_calls") or given.get("function_call")
    keys = {key.strip().lower() for key in entry}
    if not calls and not keys & {"content", "value", "text"}:
        raise BadRecord(f"it has no 'content' or 'value', only {sorted(entry)}. Rename the key.")
    content = given.get("content", given.get("value", given.get("text")))
    if name in ("function_call", "tool_call"):
        content, calls = None, content

    message = Message(ROLES[name], _text(content))
    if message.role == "tool":
        message.tool_call_id = as_text(given.get("tool_call_id"))
        message.name = as_text(given.get("name"))
    if message.role == "assistant":
        weight = given.get("weight", 1)
        if weight not in (0, 1, "0", "1"):
            raise BadRecord(f"its weight is {weight!r}. Use 1 to train it, or 0 not to.")
        message.trained = bool(int(weight))
        message.tool_calls = [_call(call) for call in _listed(as_structure(calls, "the tool call"))]
        keys_of_reasoning = ("reasoning_content", "reasoning", "thinking")
        message.reasoning = as_text(next(filter(None, map(given.get, keys_of_reasoning)), None))
    return message


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _text(content: Any) -> str:
    if not isinstance(content, list) or not all(
        isinstance(part, dict) and "type" in part for part in content
    ):
        return as_text(content)
    if others := {str(part["type"]) for part in content if part.get("text") is None}:
        raise BadRecord(f"it has parts of the type {sorted(others)}. Only text can be trained.")
    return "".join(as_text(part["text"]) for part in content)


def _call(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise BadRecord('a tool call must be an object such as {"name": "…", "arguments": {…}}.')
    # OpenAI stores arguments as a string of JSON, which a template would encode a second time.
    given = function.get("arguments", function.get("parameters"))
    arguments = as_structure(given, "the text of the call's arguments") or {}
    if not isinstance(arguments, dict):
        raise BadRecord("a tool call's arguments must be a JSON object.")
    return {
        "type": "function",
        "id": as_text(call.get("id")),
        "function": {"name": as_text(function["name"]), "arguments": arguments},
    }
