"""Restate a JSON Schema for llama.cpp, which turns it into a grammar for llama-server and Ollama.

llama.cpp reads only some keywords, and only in some combinations. It ignores others in silence, or
drops the whole grammar. So the schema is rebuilt from what it follows, and the rest is named.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from jsonschema import Draft202012Validator

from trunktune.answers.json_grammar import decodable_schema
from trunktune.answers.json_schema_parts import resolve_reference
from trunktune.answers.json_text import Schema
from trunktune.answers.served_pattern import MAX_REPETITIONS, served_pattern

MAX_EARLY_OPTIONAL_KEYS = 5
"""Each optional key before a required one doubles the number of an object's branches."""
MAX_INTEGER_BOUND = 10**15
_ALL_TYPES = ["object", "array", "string", "number", "boolean", "null"]
_COMBINATORS = {"$ref", "allOf", "anyOf", "oneOf"}
# llama.cpp's own rules for a time demand exactly three decimal places, or none.
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]\d\d:\d\d)"
_FORMAT_PATTERNS = {"time": f"^{_TIME}$", "date-time": f"^{_DATE}[Tt]{_TIME}$"}


@dataclass(frozen=True)
class ServedSchema:
    """`unenforced` names each field with a rule that the servers do not follow, and that rule."""

    schema: Schema
    unenforced: list[str]


def served_schema(schema: Schema) -> ServedSchema:
    writer = _SchemaWriter(decodable_schema(schema))
    served = writer.restate(writer.root, "")
    if writer.definitions:
        served["$defs"] = writer.definitions
    return ServedSchema(served, list(dict.fromkeys(writer.unenforced)))


class _SchemaWriter:
    """Its methods take each rule that they restate out of `rules`. What is left is unenforced."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.definitions: dict[str, Schema] = {}
        self.unenforced: list[str] = []
        self._references: dict[int, Schema] = {}

    def restate(self, schema: Any, path: str) -> Schema:
        rules = self._merged_rules(schema, path)
        if "oneOf" in rules and "anyOf" not in rules:
            self._report(path, "oneOf, read as anyOf")
            rules["anyOf"] = rules.pop("oneOf")
        if branches := rules.pop("anyOf", None):
            # llama.cpp ignores whatever stands beside `anyOf`, so each branch gets those rules.
            if rules:
                return {"anyOf": [self.restate(rules | {"allOf": [one]}, path) for one in branches]}
            return {"anyOf": [self._part(branch, path) for branch in branches]}
        for keyword in ("const", "enum"):
            if keyword in rules:
                return {keyword: rules[keyword]}

        served = self._by_type(rules, path)
        for keyword in rules:
            self._report(path, keyword)
        return served

    def _part(self, schema: Any, path: str) -> Schema:
        """Restate a schema inside another. One that may contain itself becomes a definition."""
        rules = _rules_of(schema)
        if not rules.keys() & _COMBINATORS:
            return self.restate(schema, path)
        if rules.keys() == {"$ref"}:
            schema = resolve_reference(rules["$ref"], self.root)
        if id(schema) not in self._references:
            definition: Schema = {}
            self._references[id(schema)] = self._define(definition)
            definition |= self.restate(schema, path)
        return self._references[id(schema)]

    def _define(self, schema: Schema) -> Schema:
        name = f"part{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def _merged_rules(self, schema: Any, path: str) -> Schema:
        """Return a schema's rules together with those of its `$ref` and its `allOf`."""
        rules = _rules_of(schema)
        parts = list(rules.pop("allOf", ()))
        if "$ref" in rules:
            parts.append(resolve_reference(rules.pop("$ref"), self.root))
        for part in parts:
            for keyword, rule in self._merged_rules(part, path).items():
                earlier: Any = rules.setdefault(keyword, rule)
                if keyword == "required":
                    rules[keyword] = list(dict.fromkeys(earlier + rule))
                elif keyword == "properties":
                    rules[keyword] = earlier | rule
                    if any(rule.get(key, value) != value for key, value in earlier.items()):
                        self._report(path, "allOf")
                elif earlier != rule:
                    self._report(path, f"part of {keyword}")
        return rules

    def _by_type(self, rules: Schema, path: str) -> Schema:
        # llama.cpp reads a schema without a type as that of an object.
        served = {"type": rules.pop("type", _ALL_TYPES)}
        types = served["type"] if isinstance(served["type"], list) else [served["type"]]
        if "string" in types:
            served |= _string_rules(rules)
        else:
            rules.pop("format", None)
        if "integer" in types and "number" not in types:
            served |= _integer_bounds(rules)
        if "array" in types:
            served |= self._array_rules(rules, path)
        if "object" not in types:
            return served
        object_rules = self._object_rules(rules, path)
        other_types = [name for name in types if name != "object"]
        if "anyOf" in object_rules and other_types:
            object_rules["anyOf"].append(served | {"type": other_types})
        return served | object_rules

    def _array_rules(self, rules: Schema, path: str) -> Schema:
        path += "[]"
        items = rules.pop("items", {})
        if prefix := rules.get("prefixItems"):
            longest = len(prefix) if items is False else rules.get("maxItems")
            if rules.get("minItems") == longest == len(prefix):
                for keyword in ("prefixItems", "minItems", "maxItems"):
                    rules.pop(keyword, None)
                return {"prefixItems": [self._part(item, path) for item in prefix]}
            items = {}  # llama.cpp knows only tuples of one length.
        counts = _take_counts(rules, "minItems", "maxItems")
        return {"items": self._part(items, path), **counts} if items or counts else {}

    def _object_rules(self, rules: Schema, path: str) -> Schema:
        required = rules.pop("required", [])
        given = rules.pop("properties", {})
        given = given | {key: {} for key in required if key not in given}
        properties = {
            key: self._part(part, f"{path}.{key}")
            for key, part in given.items()
            if part is not False
        }
        served: Schema = {"properties": properties, "required": required} if properties else {}
        branches = self._branches_in_key_order(properties, required, path)

        additional = rules.pop("additionalProperties", None)
        if "patternProperties" in rules:
            additional = True
        # llama.cpp's rule for any other key is long, and is broken by punctuation in a listed one.
        has_plain_keys = all(
            key.isascii() and key.replace("_", "a").isalnum() for key in properties
        )
        if additional is False:
            served["additionalProperties"] = False
        elif additional is not None and has_plain_keys and not branches:
            served["additionalProperties"] = self._part(additional, f"{path}.*")
        elif additional is not None:
            self._report(path, "additionalProperties, read as false")
        return served | {"anyOf": branches} if branches else served

    def _branches_in_key_order(
        self, properties: Schema, required: list[str], path: str
    ) -> list[Schema]:
        """Return a branch for each choice among the optional keys that precede a required one.

        llama.cpp writes an object's required keys first, which is not the order that was trained.
        Within a branch, every key up to the last required one is required, so the order holds.
        """
        keys = list(properties)
        optional: list[str] = []
        end = 0
        for index, key in enumerate(keys):
            if key not in required:
                optional.append(key)
            elif len(optional) <= MAX_EARLY_OPTIONAL_KEYS:
                end = index + 1
            else:
                self._report(f"{path}.{key}", "required")
        early = [key for key in keys[:end] if key in optional]
        if not early and set(required) <= set(keys[:end]):
            return []

        for key, part in properties.items():
            if len(part) > 1 or part.keys() & {"enum", "anyOf"}:  # Every branch would repeat it.
                properties[key] = self._define(part)
        branches = []
        for choice in product((False, True), repeat=len(early)):
            absent = {key for key, is_absent in zip(early, choice, strict=True) if is_absent}
            present = {key: part for key, part in properties.items() if key not in absent}
            always = [key for key in keys[:end] if key not in absent]
            branches.append({"type": "object", "properties": present, "required": always})
        return branches

    def _report(self, path: str, rule: str) -> None:
        self.unenforced.append(f"{path.removeprefix('.') or 'the answer'} ({rule})")


def _rules_of(schema: Any) -> Schema:
    """Return the keywords that constrain a value, without annotations such as `title`."""
    if not isinstance(schema, dict):
        return {}
    return {key: rule for key, rule in schema.items() if key in Draft202012Validator.VALIDATORS}


def _string_rules(rules: Schema) -> Schema:
    """Take the format, or else the pattern, or else the lengths. llama.cpp follows only one."""
    if rules.get("format") in ("date", "uuid"):
        return {"format": rules.pop("format")}
    if rules.get("format") in _FORMAT_PATTERNS:
        return {"pattern": served_pattern(_FORMAT_PATTERNS[rules.pop("format")])}
    if "pattern" in rules and (pattern := served_pattern(rules["pattern"])):
        del rules["pattern"]
        return {"pattern": pattern}
    return _take_counts(rules, "minLength", "maxLength")


def _take_counts(rules: Schema, *keywords: str) -> Schema:
    followed = [key for key in keywords if rules.get(key, math.inf) <= MAX_REPETITIONS]
    return {keyword: int(rules.pop(keyword)) for keyword in followed}


def _integer_bounds(rules: Schema) -> Schema:
    """Take the bounds as whole numbers that are included, since llama.cpp would truncate them."""

    def take(keyword: str) -> list[float]:
        bound = rules.get(keyword, math.inf)
        is_followed = not isinstance(bound, bool) and abs(bound) <= MAX_INTEGER_BOUND
        return [rules.pop(keyword)] if is_followed else []

    lowest = [math.ceil(bound) for bound in take("minimum")]
    lowest += [math.floor(bound) + 1 for bound in take("exclusiveMinimum")]
    highest = [math.floor(bound) for bound in take("maximum")]
    highest += [math.ceil(bound) - 1 for bound in take("exclusiveMaximum")]
    bounds = {"minimum": max(lowest, default=None), "maximum": min(highest, default=None)}
    return {keyword: bound for keyword, bound in bounds.items() if bound is not None}
