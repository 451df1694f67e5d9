"""Keep the keys of JSON answers and of their schema in the same order.

Constrained decoding writes an object's keys in the order of its schema, so the training answers
must use that order too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from trunktune.answers.json_schema_parts import (
    Branches,
    item_schema,
    member_schema,
    schema_parts,
)
from trunktune.answers.json_text import Schema
from trunktune.answers.json_validation import SchemaValidator

MAX_ORDERS_MERGED = 1000


def sort_keys_by_schema(value: Any, schema: Schema) -> None:
    """Put every object's keys in the schema's order, in place. Unlisted keys come last."""
    for json_object, parts in _find_objects(value, [schema], schema):
        # llguidance puts a key that is required but has no schema after those that have one.
        listed = [*_listed_keys(parts, "properties"), *_listed_keys(parts, "required")]
        order = dict.fromkeys([*listed, *json_object])
        _reorder(json_object, [key for key in order if key in json_object])


def listed_keys(value: Any, schema: Schema) -> tuple[list[str], set[str]]:
    """Return the top-level keys that the schema lists for this answer, and those it must write.

    In a union any key may decide the branch, so none counts as one that must be written.
    """
    parts = _parts_for(value, schema, schema) if isinstance(value, dict) else []
    required = _listed_keys(parts, "required")
    is_union = any("anyOf" in part or "oneOf" in part for part in parts)
    listed = dict.fromkeys([*_listed_keys(parts, "properties"), *required])
    return list(listed), set() if is_union else set(required)


def reorder_schema(schema: Schema, values: Iterable[Any]) -> None:
    """Put the schema's properties, in place, in the order that is most common in `values`."""
    properties_by_id: dict[int, Schema] = {}
    orders_by_id: dict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for value in values:
        for json_object, parts in _find_objects(value, [schema], schema):
            for properties in filter(None, (part.get("properties") for part in parts)):
                order = tuple(key for key in json_object if key in properties)
                properties_by_id[id(properties)] = properties
                orders_by_id[id(properties)][order] += 1
    for properties in properties_by_id.values():
        _reorder(properties, _merge_orders(orders_by_id[id(properties)], list(properties)))


def _merge_orders(orders: Counter[tuple[str, ...]], keys: list[str]) -> list[str]:
    """Sort `keys` so that each order is followed, unless a more common one contradicts it."""
    predecessors: dict[str, set[str]] = {key: set() for key in keys}
    for order, _ in orders.most_common(MAX_ORDERS_MERGED):
        for position, later in enumerate(order):
            for earlier in reversed(order[:position]):
                if earlier in predecessors[later] or later in predecessors[earlier]:
                    continue
                # All that precedes `earlier` now precedes `later`, and all that follows `later`.
                added = predecessors[earlier] | {earlier}
                for key, preceding in predecessors.items():
                    if key == later or later in preceding:
                        preceding |= added
    return sorted(keys, key=lambda key: len(predecessors[key]))


def _reorder(mapping: dict[str, Any], keys: list[str]) -> None:
    for key in keys:
        mapping[key] = mapping.pop(key)


def _find_objects(
    value: Any, schemas: list[Any], root: Schema
) -> Iterator[tuple[dict, list[Schema]]]:
    """Yield each object in `value`, with all the parts of `schemas` that it must follow."""
    if not isinstance(value, dict | list):
        return
    parts = [part for schema in schemas for part in _parts_for(value, schema, root)]
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_objects(item, [item_schema(part, index) for part in parts], root)
        return
    yield value, parts
    for key, item in value.items():
        if isinstance(item, dict | list):
            yield from _find_objects(item, [member_schema(part, key) for part in parts], root)


def _listed_keys(parts: list[Schema], keyword: str) -> list[str]:
    return [key for part in parts for key in part.get(keyword, ())]


def _parts_for(value: Any, schema: Any, root: Schema) -> list[Schema]:
    return schema_parts(schema, root, lambda branches: _best_branch(value, branches, root))


def _best_branch(value: Any, branches: Branches, root: Schema) -> list[Schema]:
    """Return the parts of the branch that the value follows. Of several, the nearest keys win."""
    branches = [(branch, parts) for branch, parts in branches if branch != {"type": "null"}]
    if len(branches) > 1:
        validator = SchemaValidator(root)
        followed = [pair for pair in branches if validator.follows_part(value, pair[0])]
        branches = followed or branches
    keys = set(value) if isinstance(value, dict) else set()
    return min(
        (parts for _, parts in branches),
        key=lambda parts: len(keys.symmetric_difference(_listed_keys(parts, "properties"))),
        default=[],
    )
