"""Flatten JSON answers, and tool calls in Hermes form, into fields that can be compared."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from trunktune.answers.json_text import reject_constant

Field = tuple[str, str]
"""The path to a leaf, such as `items[0].name`, and the leaf's value as JSON."""
Fields = Counter[Field]

_TOOL_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_LIST_POSITION = re.compile(r"\[\d+\]")


def parse_fields(text: str) -> Fields | None:
    """Return the fields of the text, or None if it is not JSON.

    Nothing is repaired: an answer in a code fence would not parse in the user's program either.
    """
    try:
        parts = _TOOL_CALL.findall(text) or [text]
        values = [json.loads(part, parse_constant=reject_constant) for part in parts]
        return Counter(_leaves(values[0] if len(values) == 1 else values, ""))
    except (ValueError, RecursionError):
        return None


def parse_references(references: Sequence[str]) -> list[Fields]:
    """Return the fields of each reference that is JSON."""
    return [fields for fields in map(parse_fields, references) if fields]


def without_positions(fields: Fields) -> Fields:
    """Drop list positions from the paths, so that a missing element does not spoil later ones."""
    return Counter((_LIST_POSITION.sub("[]", path), value) for path, value in fields.elements())


def field_f1(predicted: Fields, expected: Fields) -> float:
    predicted, expected = _in_one_shape(predicted, expected)
    return 2 * len(correct_paths(predicted, expected)) / (predicted.total() + expected.total())


def _in_one_shape(*sides: Fields) -> list[Fields]:
    """Make a single tool call a list of one, if the other side is a list of calls."""
    if not any(path == "[0].name" for fields in sides for path, _ in fields):
        return list(sides)
    return [
        Counter((f"[0].{path}", value) for path, value in fields)
        if {path.partition(".")[0] for path, _ in fields} == {"name", "arguments"}
        else fields
        for fields in sides
    ]


def correct_paths(predicted: Fields, expected: Fields) -> list[str]:
    """Return the path of each field that is right, without list positions.

    The items of a list are paired first, so a right value in the wrong item does not count.
    """
    predicted_leaves, predicted_lists = _split_at_lists(predicted)
    expected_leaves, expected_lists = _split_at_lists(expected)
    paths = _paths(predicted_leaves & expected_leaves)
    for path in predicted_lists.keys() & expected_lists.keys():
        inner_paths = _correct_in_items(predicted_lists[path], expected_lists[path])
        paths += [f"{path}[]{inner}" for inner in inner_paths]
    return paths


def _split_at_lists(fields: Fields) -> tuple[Fields, dict[str, list[Fields]]]:
    """Return the fields that are in no list, and for each outermost list its items' fields."""
    leaves: Fields = Counter()
    lists: dict[str, dict[str, Fields]] = defaultdict(lambda: defaultdict(Counter))
    for path, value in fields:
        if position := _LIST_POSITION.search(path):
            lists[path[: position.start()]][position[0]][path[position.end() :], value] = 1
        else:
            leaves[path, value] = 1
    return leaves, {path: list(items.values()) for path, items in lists.items()}


def _correct_in_items(predicted: list[Fields], expected: list[Fields]) -> list[str]:
    """Pair the items of two lists so that the most fields are right, and return their paths."""
    # Equal items are paired at once, as comparing every pair is slow for long lists.
    given = Counter(tuple(sorted(item)) for item in predicted)
    wanted = Counter(tuple(sorted(item)) for item in expected)
    equal = Counter(field for item in (given & wanted).elements() for field in item)
    paths = _paths(without_positions(equal))
    given_items = [Counter(item) for item in (given - wanted).elements()]
    wanted_items = [Counter(item) for item in (wanted - given).elements()]
    if not given_items or not wanted_items:
        return paths
    # scipy.optimize is slow to import, and every command imports this module.
    from scipy.optimize import linear_sum_assignment  # noqa: PLC0415

    pairs = [[correct_paths(ours, theirs) for theirs in wanted_items] for ours in given_items]
    counts = [[len(correct) for correct in row] for row in pairs]
    for row, column in zip(*linear_sum_assignment(counts, maximize=True), strict=True):
        paths += pairs[row][column]
    return paths


def field_table(answers: Sequence[tuple[str, Sequence[str]]]) -> dict[str, tuple[int, float]]:
    """Return each path's count in the references and its F1, with the commonest path first.

    An answer is a prediction with its references, of which the nearest one counts.
    """
    expected_counts: Counter[str] = Counter()
    predicted_counts: Counter[str] = Counter()
    correct_counts: Counter[str] = Counter()
    for prediction, references in answers:
        candidates = parse_references(references)
        if not candidates:
            continue
        predicted = parse_fields(prediction) or Counter()
        expected = max(candidates, key=lambda fields: field_f1(predicted, fields))
        predicted, expected = _in_one_shape(predicted, expected)
        expected_counts.update(_paths(without_positions(expected)))
        predicted_counts.update(_paths(without_positions(predicted)))
        correct_counts.update(correct_paths(predicted, expected))
    return {
        path: (count, 2 * correct_counts[path] / (count + predicted_counts[path]))
        for path, count in expected_counts.most_common()
        if path
    }


def typical_object(texts: Sequence[str]) -> str | None:
    """Return the usual keys of the JSON objects among `texts`, each with its commonest value."""
    objects = [json.loads(text) for text in texts if _is_object(text)]
    return json.dumps(_typical_value(objects), ensure_ascii=False) if objects else None


def _is_object(text: str) -> bool:
    return text.startswith("{") and not _TOOL_CALL.search(text) and parse_fields(text) is not None


def _typical_value(values: Sequence[Any]) -> Any:
    objects = [value for value in values if isinstance(value, dict)]
    if 2 * len(objects) <= len(values):
        commonest, _ = Counter(json.dumps(value) for value in values).most_common(1)[0]
        return json.loads(commonest)
    key_counts = Counter(key for value in objects for key in value)
    typical = {}
    for key, count in key_counts.items():
        if 2 * count > len(objects):
            typical[key] = _typical_value([value[key] for value in objects if key in value])
    return typical


def _paths(fields: Fields) -> list[str]:
    return [path for path, _ in fields.elements()]


def _leaves(value: Any, path: str) -> Iterator[Field]:
    """Yield the fields under `path`. An empty object or list is itself a leaf, and 1.0 is 1."""
    if isinstance(value, dict) and value:
        for key, child in value.items():
            name = key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
            yield from _leaves(child, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value:
        for index, child in enumerate(value):
            yield from _leaves(child, f"{path}[{index}]")
    else:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        yield path, json.dumps(value, ensure_ascii=False)
