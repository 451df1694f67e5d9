"""Build the grammar that decoding follows, and check before training that it allows the answers.

llguidance is stricter than JSON Schema: it knows fewer keywords, and often allows just one spelling
of a number. So it has the last word on what can be trained.
"""

import copy
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from trunktune.answers.json_sets import SchemaSets, set_items
from trunktune.answers.json_text import (
    SEPARATOR_STYLES,
    JsonPiece,
    Schema,
    Separators,
    json_pieces,
)
from trunktune.data.cells import BadRecord
from trunktune.errors import UserError

MAX_EXPONENT = 400
"""A number beyond this, and so beyond any float, is never written out in full."""
MAX_ADDED_ZEROS = 8
# These are the keywords that hold other schemas, of those that llguidance knows.
_NAMED_SUBSCHEMAS = ("$defs", "definitions", "properties", "patternProperties")
_UNNAMED_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
# pydantic writes these formats for strings that may hold any text.
_FREE_TEXT_FORMATS = ("binary", "password", "path", "file-path", "directory-path")
_VERSIONED_UUID = re.compile(r"uuid([1-8])")
# pydantic's pattern for a `Decimal` demands a digit, and limits their number, by looking ahead.
_DECIMAL_OPENING = "^(?!^[-+.]*$)"
_DECIMAL_DIGIT_LIMIT = re.compile(r"\(\?=\[\\d\.\]\{1,\d+\}0\*\$\)")


def lark_grammar(schema: Schema, separators: Separators, before: str = "", after: str = "") -> str:
    """Return the grammar of an answer that stands between the texts `before` and `after`."""
    return _lark_grammar(with_sets_as_lists(decodable_schema(schema)), separators, before, after)


def decodable_schema(schema: Schema) -> Schema:
    """Return a copy in which rules that llguidance refuses are restated in terms that it knows."""
    schema = copy.deepcopy(schema)
    for _, part in list(_subschemas(schema)):
        _restate_format(part)
        _restate_decimal_pattern(part)
        _restate_tagged_union(part, schema.get("$defs", {}))
        if part.get("uniqueItems") is False:
            del part["uniqueItems"]
    return schema


def with_sets_as_lists(schema: Schema) -> Schema:
    """Return a copy whose sets have no `uniqueItems`, which llguidance and most servers refuse."""
    schema = copy.deepcopy(schema)
    for _, part in _subschemas(schema):
        if set_items(part, schema):
            del part["uniqueItems"]
    return schema


def check_decodable_schema(schema: Schema) -> None:
    """Raise a `UserError` that names the field, if decoding cannot follow the schema."""
    if path := SchemaSets(schema).ambiguous_path():
        raise UserError(
            f"answers.schema has a set at {path} in one branch of a union, and another list in "
            "another branch, which decoding cannot tell apart. Rename one of the keys, or remove "
            "its uniqueItems."
        )
    schema = with_sets_as_lists(decodable_schema(schema))
    problem = _compile_error(schema)
    if not problem:
        return
    if problem.startswith(("Resource '", "Pointer '", "Anchor '")):
        raise UserError(
            f"answers.schema has a $ref that leads to nothing in the same file ({problem:.200}). "
            "Point it at a part of that file."
        )
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    culprits = [
        (name, part)
        for name, part in _subschemas(schema)
        if _compile_error(definitions | part) == problem
    ]
    # A field that only refers to a faulty definition fails too, but the definition needs the fix.
    name, _ = min(culprits, key=lambda culprit: '"$ref"' in json.dumps(culprit[1]))
    remedy = "Remove or simplify that rule."
    if "uniqueItems" in problem:
        remedy = (
            "Remove that rule, or give the items an `enum` of texts or integers, with no fewer "
            "values than any `minItems`."
        )
    raise UserError(
        f"answers.schema has a rule for {name or 'the whole answer'} that constrained decoding "
        f"cannot follow: {problem:.300}. {remedy}"
    )


class AnswerWriter:
    """Writes values as text that the grammar allows, whichever tokenizer will decode them."""

    def __init__(self, schema: Schema, separators: Separators) -> None:
        self._separators = separators
        grammar = lark_grammar(schema, separators, after="\n")  # This ends a bare number.
        self._matcher = LLMatcher(_byte_tokenizer(), grammar, log_level=0)

    def write(self, value: Any) -> str:
        """Return the value on one line, or raise `BadRecord` with the path that is not allowed.

        A number stays as it was typed, unless the grammar allows only another spelling of it.
        """
        pieces = [*json_pieces(value, self._separators), JsonPiece("\n", "$")]
        whole = "".join(piece.text for piece in pieces)
        matcher = self._matcher.deep_copy()
        if _allows(matcher, whole):
            return whole.removesuffix("\n")
        written = []
        for index, piece in enumerate(pieces):
            # Only the character after a number shows that the number may end there.
            ending = pieces[index + 1].text[0] if piece.is_number else ""
            spellings = _number_spellings(piece.text) if piece.is_number else [piece.text]
            text = next((text for text in spellings if _allows(matcher, text + ending)), None)
            if text is None:
                raise BadRecord(
                    f"constrained decoding cannot write {piece.text!r:.80} at {piece.path}. Check "
                    "the schema's `format`, `pattern` and required keys there. A time needs a "
                    "zone, as in 10:00:00Z."
                )
            matcher.consume_tokens(list(text.encode()))
            written.append(text)
        return "".join(written).removesuffix("\n")


@cache
def _byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")


def _allows(matcher: LLMatcher, text: str) -> bool:
    tokens = list(text.encode())
    return matcher.validate_tokens(tokens) == len(tokens)


def _number_spellings(text: str) -> Iterator[str]:
    """Yield the number as typed, then in its shortest form without an exponent, then padded."""
    yield text
    _, _, exponent = text.lower().partition("e")
    if abs(float(exponent or 0)) > MAX_EXPONENT:
        return
    number = Decimal(text)
    whole, _, fraction = f"{number or Decimal(0):f}".partition(".")  # This also makes -0.0 zero.
    for zeros in range(MAX_ADDED_ZEROS + 1):
        yield f"{whole}.{fraction.rstrip('0')}{'0' * zeros}".removesuffix(".")


def _lark_grammar(schema: Schema, separators: Separators, before: str, after: str) -> str:
    comma, colon = separators
    spacing = {"item_separator": comma, "key_separator": colon, "whitespace_flexible": False}
    before, after = (json.dumps(text) if text else "" for text in (before, after))
    answer = json.dumps(schema | {"x-guidance": spacing})
    return LLMatcher.grammar_from_lark(f"start: {before} answer {after}\nanswer: %json {answer}")


def _compile_error(schema: Schema) -> str:
    """Return llguidance's objection on one line, without its listing of the grammar."""
    error = LLMatcher.validate_grammar(_lark_grammar(schema, SEPARATOR_STYLES[0], "", ""))
    cause = re.split(r"\n +1 \| start:", error)[0].split("JSON schema: ")[-1]
    return " ".join(cause.split())


def _subschemas(schema: Any, name: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield each schema inside this one with the name of its field, innermost first."""
    if isinstance(schema, list):
        for part in schema:
            yield from _subschemas(part, name)
    elif isinstance(schema, dict):
        for keyword, content in schema.items():
            if keyword in _UNNAMED_SUBSCHEMAS:
                yield from _subschemas(content, name)
            elif keyword in _NAMED_SUBSCHEMAS and isinstance(content, dict):
                for key, part in content.items():
                    yield from _subschemas(part, f"{name}.{key}" if name else key)
        yield name, schema


def _restate_format(schema: Schema) -> None:
    if schema.get("format") in _FREE_TEXT_FORMATS:
        del schema["format"]
    elif uuid := _VERSIONED_UUID.fullmatch(schema.get("format", "")):
        schema["format"] = "uuid"
        schema.setdefault("allOf", []).append({"pattern": f"^.{{14}}{uuid[1]}.{{4}}[89abAB]"})


def _restate_decimal_pattern(schema: Schema) -> None:
    pattern = schema.get("pattern", "")
    if pattern.startswith(_DECIMAL_OPENING):
        digits = _DECIMAL_DIGIT_LIMIT.sub("", pattern.removeprefix(_DECIMAL_OPENING))
        schema["pattern"] = f"^{digits.replace('$', '')}$"
        schema.setdefault("allOf", []).append({"pattern": "[0-9]"})


def _restate_tagged_union(schema: Schema, definitions: Schema) -> None:
    """Require the tag even where it has a default. Then no answer can fit two branches."""
    # llguidance ignores this keyword, except that it refuses a recursive `$ref` beside it.
    discriminator = schema.pop("discriminator", None)
    tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    if tag and "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = [_with_tag(branch, tag, definitions) for branch in schema.pop("oneOf")]


def _with_tag(branch: Any, tag: str, definitions: Schema) -> Any:
    name = branch.get("$ref", "").removeprefix("#/$defs/") if isinstance(branch, dict) else ""
    definition = definitions.get(name)
    if not isinstance(definition, dict) or "properties" not in definition:
        return {"allOf": [branch, {"required": [tag]}]}
    required = definition.get("required", [])
    if tag in required:
        return branch
    # llguidance cannot add a rule to a recursive `$ref`, so the union gets a copy of its target.
    copy_name = f"{name}-tagged-{len(definitions)}"
    definitions[copy_name] = definition | {"required": [*required, tag]}
    return branch | {"$ref": f"#/$defs/{copy_name}"}
