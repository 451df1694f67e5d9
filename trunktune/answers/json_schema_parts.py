"""Find the parts of a JSON Schema that apply to a value, or to one of its members."""

import re
from collections.abc import Callable
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from trunktune.answers.json_text import Schema

Branches = list[tuple[Any, list[Schema]]]
"""Each branch of a union, with its parts."""


def _every_branch(branches: Branches) -> list[Schema]:
    return [part for _, parts in branches for part in parts]


def schema_parts(
    schema: Any, root: Schema, choose: Callable[[Branches], list[Schema]] = _every_branch
) -> list[Schema]:
    """Return the schema and what it reaches through `$ref`, `allOf` and unions.

    They come in the order in which llguidance joins their keys. `choose` returns the parts that
    count of a union.
    """

    def walk(schema: Any, above: tuple[int, ...]) -> list[Schema]:
        if not isinstance(schema, dict) or id(schema) in above:  # A `$ref` may be circular.
            return []
        above = (*above, id(schema))
        parts = []
        for keyword, content in schema.items():
            if keyword == "properties":
                parts.append(schema)
            elif keyword == "$ref":
                parts += walk(resolve_reference(content, root), above)
            elif keyword == "allOf":
                parts += [part for item in content for part in walk(item, above)]
            elif keyword in ("anyOf", "oneOf"):
                parts += choose([(branch, walk(branch, above)) for branch in content])
        return parts if "properties" in schema else [*parts, schema]

    return walk(schema, ())


def member_schema(object_schema: Schema, key: str) -> Any:
    if key in object_schema.get("properties", ()):
        return object_schema["properties"][key]
    for pattern, schema in object_schema.get("patternProperties", {}).items():
        if re.search(pattern, key):
            return schema
    return object_schema.get("additionalProperties")


def item_schema(array_schema: Schema, index: int) -> Any:
    prefix_items = array_schema.get("prefixItems", ())
    return prefix_items[index] if index < len(prefix_items) else array_schema.get("items")


def resolve_reference(reference: str, root: Schema) -> Any:
    """Return the part of `root` that a `$ref` names, or None. Validation reports a broken one."""
    resource = Resource.from_contents(root, default_specification=DRAFT202012)
    try:
        # A registry without a `retrieve` function never reads a file or the network.
        return Registry().resolver_with_root(resource).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):  # A pointer may run into a list or a scalar.
        return None
