"""Lists under `uniqueItems` of an enum, which are trained, decoded and scored as sets.

A grammar cannot remember which items it has written, so llguidance gets the schema without that
rule. A `SetTracker` reads the answer beside it, and rules out the tokens that lead to a repeat.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from trunktune.answers.json_schema_parts import (
    item_schema,
    member_schema,
    resolve_reference,
    schema_parts,
)
from trunktune.answers.json_text import SEPARATOR_STYLES, Schema, format_json

Place = tuple[Schema, ...]
"""All the parts of a schema that a value at one path may have to follow, in any union's branch."""

_COMBINATORS = ("allOf", "anyOf", "oneOf")


def set_items(part: Schema, root: Schema) -> frozenset[bytes] | None:
    """Return the text of each item that a set may hold, or None if this part is no such set."""
    if part.get("uniqueItems") is not True or "prefixItems" in part:
        return None
    values = _listed_values(part.get("items"), root)
    # Other values have several spellings, so their text would not show a repeat.
    if not values or any(isinstance(value, float | list | dict) for value in values):
        return None
    validator = Draft202012Validator(root, registry=Registry()).evolve(schema=part["items"])
    try:
        allowed = list(filter(validator.is_valid, values))
    except (Unresolvable, RecursionError):  # A `$ref` is broken, so the schema will be refused.
        return None
    items = frozenset(format_json(value, SEPARATOR_STYLES[0]).encode() for value in allowed)
    return items if len(items) >= max(part.get("minItems", 0), 1) else None


class SchemaSets:
    """Finds the sets in the answers that follow one schema."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._parts: dict[int, Place] = {}
        self._items: dict[int, frozenset[bytes] | None] = {}
        self.top = self._place([schema])
        self.exist = '"uniqueItems": true' in json.dumps(schema)

    def inside(self, place: Place, member: str | int) -> Place:
        """Return the place of an object's member with this key, or a list's item at this index."""
        if isinstance(member, int):
            return self._place([item_schema(part, member) for part in place])
        return self._place([member_schema(part, member) for part in place])

    def items_at(self, place: Place) -> frozenset[bytes] | None:
        """Return the items of the set at this place, or None if there is no set."""
        return next(filter(None, map(self._items_of, place)), None)

    def sort(self, value: Any, place: Place | None = None) -> None:
        """Put each set's items, in place, in the one order that is trained, and drop repeats."""
        if not self.exist or not isinstance(value, dict | list):
            return
        place = self.top if place is None else place
        if isinstance(value, list) and self.items_at(place):
            by_rank = {_rank(item): item for item in value}
            value[:] = [by_rank[rank] for rank in sorted(by_rank)]
            return
        for member, child in value.items() if isinstance(value, dict) else enumerate(value):
            self.sort(child, self.inside(place, member))

    def ambiguous_path(self) -> str | None:
        """Return a path that holds a set in one branch of a union, and another list in another."""
        queue = [("$", self.top)] if self.exist else []
        visited = set()
        for path, place in queue:  # The queue grows as it is read.
            identity = frozenset(map(id, place))
            if identity in visited:
                continue
            visited.add(identity)
            if len({self._items_of(part) for part in place if _describes_list(part)}) > 1:
                return path
            queue += [(path + step, inner) for step, inner in self._places_inside(place)]
        return None

    def _places_inside(self, place: Place) -> Iterator[tuple[str, Place]]:
        for key in dict.fromkeys(key for part in place for key in part.get("properties", ())):
            yield f".{key}", self.inside(place, key)
        unlisted = [part.get("additionalProperties") for part in place]
        yield ".*", self._place(unlisted)
        for part in place:
            for schema in part.get("patternProperties", {}).values():
                others = [each.get("additionalProperties") for each in place if each is not part]
                yield ".*", self._place([schema, *others])
        longest_prefix = max((len(part.get("prefixItems", ())) for part in place), default=0)
        for index in range(longest_prefix + 1):
            yield "[]", self.inside(place, index)

    def _items_of(self, part: Schema) -> frozenset[bytes] | None:
        if id(part) not in self._items:
            self._items[id(part)] = set_items(part, self._schema)
        return self._items[id(part)]

    def _place(self, schemas: list[Any]) -> Place:
        for schema in schemas:
            if id(schema) not in self._parts:
                self._parts[id(schema)] = tuple(schema_parts(schema, self._schema))
        parts = {id(part): part for schema in schemas for part in self._parts[id(schema)]}
        return tuple(parts.values())


class _Container(NamedTuple):
    """An open object or list. `member` is the current key or index, and only a set has `unused`."""

    place: Place
    member: str | int
    unused: frozenset[bytes] | None


@dataclass(frozen=True)
class SetTracker:
    """How far an answer has been written. It reads only text that the grammar allows."""

    sets: SchemaSets
    containers: tuple[_Container, ...] = ()
    scalar: bytes = b""
    """The key or the value that is being written."""
    is_in_string: bool = False
    is_escaped: bool = False

    @property
    def is_in_set(self) -> bool:
        return bool(self.containers) and self.containers[-1].unused is not None

    def after(self, text: bytes) -> "SetTracker | None":
        """Return the tracker after this text, or None if a set could then only repeat an item."""
        containers = list(self.containers)
        scalar = self.scalar
        is_in_string = self.is_in_string
        is_escaped = self.is_escaped
        for index in range(len(text)):
            character = text[index : index + 1]
            if is_in_string:
                scalar += character
                is_in_string = is_escaped or character != b'"'
                is_escaped = not is_escaped and character == b"\\"
            elif character in b"[]{},:":
                if not self._follow_punctuation(character, scalar, containers):
                    return None
                scalar = b""
            elif not character.isspace():
                scalar += character
                is_in_string = character == b'"'
        unused = containers[-1].unused if containers else None
        if unused is not None and not any(item.startswith(scalar) for item in unused):
            return None
        return SetTracker(self.sets, tuple(containers), scalar, is_in_string, is_escaped)

    def _follow_punctuation(self, mark: bytes, scalar: bytes, containers: list[_Container]) -> bool:
        """Update `containers` for the mark after `scalar`. Return False if that repeats an item."""
        if mark in b"[{":
            place = self.sets.top
            if containers:
                place = self.sets.inside(containers[-1].place, containers[-1].member)
            if mark == b"[":
                containers.append(_Container(place, 0, self.sets.items_at(place)))
            else:
                containers.append(_Container(place, "", None))
            return True
        if not containers:  # This is the template's text around the answer.
            return True
        place, member, unused = containers.pop()
        if unused is not None and scalar:
            if scalar not in unused:
                return False
            unused -= {scalar}
        if mark == b":":
            containers.append(_Container(place, json.loads(scalar), None))
        elif mark == b",":
            containers.append(
                _Container(place, member + 1 if isinstance(member, int) else "", unused)
            )
        return True


def _listed_values(schema: Any, root: Schema, above: tuple[int, ...] = ()) -> list[Any] | None:
    """Return a list with every value that the schema allows, or None if it lists none."""
    if not isinstance(schema, dict) or id(schema) in above:
        return None
    if "const" in schema:
        return [schema["const"]]
    if "enum" in schema:
        return list(schema["enum"])
    if schema.get("type") == "null":
        return [None]
    above = (*above, id(schema))
    if "$ref" in schema:
        return _listed_values(resolve_reference(schema["$ref"], root), root, above)
    parts = [part for keyword in _COMBINATORS for part in schema.get(keyword, ())]
    listed = [_listed_values(part, root, above) for part in parts]
    if None in listed:
        return None
    return [value for values in listed for value in values or ()] or None


def _describes_list(part: Schema) -> bool:
    return "items" in part or "prefixItems" in part or "array" in part.get("type", ())


def _rank(item: Any) -> tuple[int, float, str]:
    """Sort by value and not as the enum lists them, so that the order is the same in any schema."""
    if isinstance(item, str):
        return 1, 0, item
    if isinstance(item, int | float) and not isinstance(item, bool):
        return 0, item, ""
    return 2, 0, json.dumps(item)
