"""Read a set of labels as people write it, and write it as a model does: as a JSON list."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trunktune.data.cells import BadRecord, as_text, parse_structure

LabelSets = Sequence[Sequence[str]]

DEFAULT_SEPARATOR = ","
USUAL_SEPARATORS = ("\n", "|", ";", ",")
"""Those come first that a label is least likely to contain."""
MISSING_VALUE_WORDS = frozenset({"none", "null", "nan", "na", "n/a", "#n/a", "<na>", "\\n", "-"})
"""What programs and people write for an empty cell, in lower case. Each may also be a label."""
_QUOTED_LIST = re.compile(r"""\[\s*["']""")
_PYTHON_SET_OR_TUPLE = re.compile(r"""(?:set)?\(\s*(['"].*|)\)|\{\s*('.*)\}""", re.DOTALL)
_POSTGRES_ARRAY = re.compile(r"\{([^{}\r\n]*)\}")
_OBJECT = re.compile(r"""\{\s*("[^"]*"|'[^']*')\s*:""")
_ONE_PAIR_OF_BRACKETS = re.compile(r"\[([^\[\]]*)\]")


def split_labels(text: str, separator: str) -> list[str]:
    """Return the labels in a list or in separated text, as they are spelt and with any repeats.

    Besides what `collection_in` reads, a list may be without quotes, as Spark writes it.
    """
    text = text.strip()
    values = collection_in(text)
    if values is None:
        if _OBJECT.match(text):
            raise BadRecord(f"{text!r:.80} is an object. Write a list, or set answers.type: json.")
        if _QUOTED_LIST.match(text):
            raise BadRecord(f"{text!r:.80} starts as a list, but is none. Check its quotes.")
        if unquoted := _ONE_PAIR_OF_BRACKETS.fullmatch(text):
            text = unquoted[1]
        values = list(text.split(separator))
    if any(isinstance(value, list | dict) for value in values):
        raise BadRecord(f"{text!r:.80} has a list or an object where a label should be.")
    return [label for value in values if (label := as_text(value).strip())]


def collection_in(text: str) -> list[Any] | None:
    """Return the items of a list, of Python's set or tuple, or of PostgreSQL's array, or None."""
    text = text.strip()
    if python := _PYTHON_SET_OR_TUPLE.fullmatch(text):
        return list_in(f"[{python[1] or python[2] or ''}]")
    array = _POSTGRES_ARRAY.fullmatch(text)
    if array and len(text) <= csv.field_size_limit() and not _OBJECT.match(text):
        return list(next(csv.reader([array[1]], escapechar="\\", skipinitialspace=True), []))
    return list_in(text)


def list_in(text: str) -> list[Any] | None:
    """Return the list that the text is, in JSON or Python's notation, or else None."""
    if not text.lstrip().startswith("["):
        return None
    try:
        value = parse_structure(text, "it")
    except BadRecord:
        return None
    return value if isinstance(value, list) else None


def format_labels(labels: Iterable[str]) -> str:
    return json.dumps(list(labels), ensure_ascii=False)


def labels_of(answer: str) -> list[str]:
    """Return the distinct labels of a normalised answer. Text that is no list is one label."""
    values = list_in(answer)
    labels = (as_text(value).strip() for value in ([answer] if values is None else values))
    return list(dict.fromkeys(filter(None, labels)))


def true_labels(prediction: str, references: Sequence[str]) -> list[str]:
    """Return an item's labels. If it has several right sets, prefer the one that was predicted."""
    sets = [labels_of(reference) for reference in references]
    predicted = set(labels_of(prediction))
    return next((labels for labels in sets if set(labels) == predicted), sets[0])
