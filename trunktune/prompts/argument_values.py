"""Read the value of a tool call's argument, which templates spell as JSON, Python or bare text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

_PYTHON_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_BARE_KEY = re.compile(r"(?<=[{,])\s*([^{}\[\],:\s][^{}\[\],:]*):")


def read_literal(text: str, quote: str = '"', escapes: bool = True) -> Any:
    """Read a whole value whose strings are in `quote`, or raise a `ValueError`."""
    if quote not in ("'", '"'):
        text = _with_json_quotes(text, quote)
    elif not escapes and len(text) > 1 and text[0] == text[-1] == quote:
        return text[1:-1]
    with suppress(ValueError):
        return json.loads(text, strict=False)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes.
            value = ast.literal_eval(text)
        return json.loads(json.dumps(value))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError(str(error)) from None


def read_untyped(text: str, parameters: Any, key: str) -> Any:
    """Read a value from a notation in which 7 and "7" look alike. The tool's schema decides."""
    try:
        value = read_literal(text.strip())
    except ValueError:
        return text
    properties = parameters.get("properties") if isinstance(parameters, dict) else None
    allowed = _allowed_types(properties.get(key)) if isinstance(properties, dict) else set()
    is_text = isinstance(value, str) or (str in allowed and type(value) not in allowed)
    return text if is_text else value


def _allowed_types(schema: Any) -> set[type]:
    if not isinstance(schema, dict):
        return set()
    names = schema.get("type")
    names = names if isinstance(names, list) else [names]
    allowed: set[type] = {kind for name in names for kind in _PYTHON_TYPES.get(str(name), ())}
    allowed.update(map(type, schema.get("enum") or ()))
    for option in schema.get("anyOf") or schema.get("oneOf") or ():
        allowed |= _allowed_types(option)
    return allowed


def _with_json_quotes(text: str, quote: str) -> str:
    """Rewrite a value whose strings stand between a marker, and whose keys are bare, as JSON."""
    pieces = text.split(quote)
    if len(pieces) % 2 == 0:
        raise ValueError("A string has no end.")
    pieces[1::2] = map(json.dumps, pieces[1::2])
    for index in range(0, len(pieces), 2):
        outside = re.sub(r"\bNone\b(?!:)", "null", pieces[index])
        pieces[index] = _BARE_KEY.sub(lambda key: json.dumps(key[1]) + ":", outside)
    return "".join(pieces)
