"""Convert tool definitions and tool calls from each vendor's form into OpenAI's."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from trunktune.data.cells import BadRecord, as_list, as_text, first_value, parse_structure

ToolCall = dict[str, Any]
"""A call in OpenAI's form, whose `function` is a `Call`."""
Call = dict[str, Any]
"""A tool's `name`, and a dict of `arguments`."""

HERMES_TAG = "<tool_call>"
_HERMES_OPENING = re.compile(r"<tool_call>\s*")
_HERMES_CLOSING = re.compile(r"\s*</tool_call>")

_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
# These keys of a call may hold an object that is not its arguments.
_NON_ARGUMENT_KEYS = {"function", "cache_control", "caller", "extra_content", "metadata"}
# Gemini and Bedrock wrap their list of tools in one of these keys.
_TOOL_LIST_KEYS = ("functionDeclarations", "function_declarations", "tools")
# Bedrock puts these settings among its tools.
_SETTING_KEYS = {"cachePoint", "toolChoice"}


def read_tools(value: Any) -> list[dict[str, Any]]:
    functions = list(_find_functions(parse_structure(value, "the list of tools")))
    if not all(isinstance(function, dict) and function.get("name") for function in functions):
        raise BadRecord('each tool must be an object such as {"name": "…", "parameters": {…}}.')
    return [{"type": "function", "function": function} for function in functions]


def read_tool_call(call: Any) -> ToolCall:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise BadRecord('a tool call must be an object such as {"name": "…", "arguments": {…}}.')
    arguments = first_value(function, "arguments", "parameters", "input", "args")
    if arguments is None:
        _refuse_misplaced_arguments(call, function)
    # OpenAI stores the arguments as a string of JSON, and some exports encode that once more.
    for _ in range(3):
        arguments = parse_structure(arguments, "the text of the call's arguments")
    arguments = arguments or {}
    if not isinstance(arguments, dict):
        raise BadRecord("a tool call's arguments must be a JSON object.")
    return {
        "type": "function",
        "id": as_text(first_value(call, "call_id", "id", "toolUseId")),
        "function": {"name": as_text(function["name"]), "arguments": arguments},
    }


def append_hermes_calls(text: str, calls: Iterable[str]) -> str:
    """Append the JSON of each call to an answer's text, in Hermes' `<tool_call>` tags."""
    parts = [text] if text else []
    parts += [f"<tool_call>\n{call}\n</tool_call>" for call in calls]
    return "\n".join(parts)


def split_hermes_calls(text: str) -> tuple[str, list[Call]]:
    """Return the text beside the calls in Hermes form, and the calls. A malformed one is text."""
    content, calls = "", []
    position = 0
    for opening in _HERMES_OPENING.finditer(text):
        if opening.start() < position:
            continue
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, opening.end())
        except (ValueError, RecursionError):
            continue
        closing = _HERMES_CLOSING.match(text, end)
        if closing and _is_call(value):
            content += text[position : opening.start()]
            calls.append({"name": value["name"], "arguments": value.get("arguments", {})})
            position = closing.end()
    return content + text[position:], calls


def _is_call(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() <= {"name", "arguments"}
        and isinstance(value.get("name"), str)
        and isinstance(value.get("arguments", {}), dict)
    )


def _refuse_misplaced_arguments(call: dict[str, Any], function: dict[str, Any]) -> None:
    """Refuse a call whose arguments seem to be in an unknown place, where they would be lost."""
    suspects = {key for key, value in [*call.items(), *function.items()] if isinstance(value, dict)}
    if "arguments" in call:
        suspects.add("arguments")
    for key in sorted(suspects - _NON_ARGUMENT_KEYS):
        if call.get(key) or function.get(key):
            raise BadRecord(
                f"a tool call has '{key}', but no 'arguments' beside its name. "
                "Move the arguments there."
            )


def _find_functions(tools: Any) -> Iterator[Any]:
    """Yield each tool's function. An invalid tool is yielded as it is, for the caller to refuse."""
    for entry in as_list(tools):
        tool = parse_structure(entry, "a tool")
        if not isinstance(tool, dict) or not tool:
            yield tool
            continue
        nested_tools = first_value(tool, *_TOOL_LIST_KEYS)
        if nested_tools is not None and "name" not in tool:
            yield from map(_lowercase_types, _find_functions(nested_tools))
        elif not tool.keys() <= _SETTING_KEYS:
            yield _move_schema_to_parameters(first_value(tool, "function", "toolSpec") or tool)


def _move_schema_to_parameters(function: Any) -> Any:
    schema = first_value(function, *_SCHEMA_KEYS) if isinstance(function, dict) else None
    if schema is None:
        return function
    if isinstance(schema, dict) and schema.keys() == {"json"}:
        schema = parse_structure(schema["json"], "a tool's schema")
    described = {key: function[key] for key in ("name", "description") if key in function}
    return described | {"parameters": schema}


def _lowercase_types(schema: Any) -> Any:
    """Lowercase the names of JSON Schema's types, which Gemini writes in capitals."""
    if isinstance(schema, list):
        return [_lowercase_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _lowercase_types(value)
        for key, value in schema.items()
    }
