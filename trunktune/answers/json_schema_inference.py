"""Infer a JSON Schema that all training answers follow, and that leaves room for new answers.

A run infers keys and types only. Enums are a guess, so only `init` writes them, for the user to
review.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trunktune.answers.json_text import Schema

MAX_KEYS = 200
MAX_ENUM_VALUES = 200
MIN_USES_PER_ENUM_VALUE = 10
MAX_SINGLETON_SHARE = 0.005
"""The share of values seen only once estimates how often a new one will come (Good-Turing)."""
MAX_COPIED_SHARE = 0.9
"""A field whose values are copied from the prompt this often is free text, however few they are."""
MAX_REPEATING_SHARE = 0.01
"""A list may be a set although this share of the longer ones repeat an item by mistake."""
# An integer is a number too, because the next price may have cents.
_TYPE_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean"}
# An address, a link, or a text that is a number, a date or an id, is data and not a name.
_LOOKS_LIKE_DATA = re.compile(r"\w@\w|://|^[\W\d]*\d[\W\d]*$|\d{4}|\d[/:.]\d+[/:.]\d")


@dataclass
class SchemaBuilder:
    """Collects the values at one path of the answers, and has children for the paths below."""

    types: Counter[str] = field(default_factory=Counter)
    properties: dict[str, "SchemaBuilder"] = field(default_factory=dict)
    items: "SchemaBuilder | None" = None
    strings: Counter[str] = field(default_factory=Counter)
    copied_strings: int = 0  # How many of the strings also occur in their prompt.
    copied_keys: int = 0  # The same for the keys of the objects.
    longer_lists: int = 0  # How many lists have several items.
    repeating_lists: int = 0  # How many of those have an item twice.

    def add(self, value: Any, prompt: str) -> None:
        """Record a value. `prompt` is the case-folded text that it answers."""
        self.types["null" if value is None else _TYPE_NAMES.get(type(value), "number")] += 1
        if isinstance(value, dict) and len(self.properties) <= MAX_KEYS:
            for key, item in value.items():
                self.properties.setdefault(key, SchemaBuilder()).add(item, prompt)
                self.copied_keys += key.casefold() in prompt
        elif isinstance(value, list):
            self.longer_lists += len(value) > 1
            self.repeating_lists += len(set(map(repr, value))) < len(value)
            for item in value:
                self.items = self.items or SchemaBuilder()
                self.items.add(item, prompt)
        elif isinstance(value, str) and len(self.strings) <= MAX_ENUM_VALUES:
            self.strings[value] += 1
            if value.casefold() in prompt:
                self.copied_strings += 1

    def schema(self, with_enums: bool = False) -> Schema:
        types = list(self.types)
        if types == ["null"]:
            return {}  # The data does not show what the field holds when it has a value.
        schema: Schema = {"type": types if len(types) > 1 else types[0]}
        if with_enums and self._is_enum():
            schema["enum"] = sorted(self.strings)
            if "null" in types:
                schema["enum"].append(None)
        if self.items:
            schema["items"] = self.items.schema(with_enums)
        if self.properties and not self._has_free_keys():
            children = self.properties.items()
            object_count = self.types["object"]
            schema["properties"] = {key: child.schema(with_enums) for key, child in children}
            schema["required"] = [key for key, child in children if child.count == object_count]
            schema["additionalProperties"] = False
        return schema

    def describe_enums(self) -> Iterator[str]:
        """Yield the path and the number of values of each field that `with_enums` makes an enum."""
        for path, seen in self._with_descendants():
            if seen._is_enum():
                yield f"{path or 'the answer'} ({len(seen.strings)} values)"

    def possible_sets(self) -> Iterator[str]:
        """Yield the path of each list of an enum that has no repeats to speak of.

        Only the user knows whether its order has a meaning, as that of a route's stops does.
        """
        for path, seen in self._with_descendants():
            has_no_repeats = seen.repeating_lists < MAX_REPEATING_SHARE * seen.longer_lists
            if has_no_repeats and seen.items and seen.items._is_enum():
                yield path or "the answer"

    @property
    def count(self) -> int:
        return self.types.total()

    def _with_descendants(self, path: str = "") -> Iterator[tuple[str, "SchemaBuilder"]]:
        yield path, self
        if self.items:
            yield from self.items._with_descendants(f"{path}[]")
        if not self._has_free_keys():
            for key, child in self.properties.items():
                yield from child._with_descendants(f"{path}.{key}" if path else key)

    def _is_enum(self) -> bool:
        """Return whether the values are a few strings that repeat, with no new one to expect."""
        uses = self.strings.total()
        singletons = list(self.strings.values()).count(1)
        return (
            self.types.keys() <= {"string", "null"}
            and 0 < len(self.strings) <= min(MAX_ENUM_VALUES, uses / MIN_USES_PER_ENUM_VALUE)
            and singletons <= MAX_SINGLETON_SHARE * uses
            and self.copied_strings < MAX_COPIED_SHARE * uses
            and not any(map(_LOOKS_LIKE_DATA.search, self.strings))
        )

    def _has_free_keys(self) -> bool:
        """Return whether the objects' keys are data, as in {"Paris": "city"}."""
        key_count = len(self.properties)
        uses = [child.count for child in self.properties.values()]
        # A prompt may also list the fields to fill in, but then most objects have the same ones.
        are_copied = (
            self.copied_keys >= MAX_COPIED_SHARE * sum(uses)
            and max(uses, default=0) < MAX_COPIED_SHARE * self.types["object"]
        )
        return (
            key_count > MAX_KEYS
            or uses.count(1) > max(key_count / 2, 10)
            or are_copied
            or sum(bool(_LOOKS_LIKE_DATA.search(key)) for key in self.properties) > key_count / 2
        )
