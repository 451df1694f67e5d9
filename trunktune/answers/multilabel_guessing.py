"""Guess whether a data set's answers are sets of labels, and what separates them."""

import re
from collections.abc import Sequence
from itertools import chain

from trunktune.answers.label import LabelAnswers, label_key
from trunktune.answers.label_sets import (
    DEFAULT_SEPARATOR,
    MISSING_VALUE_WORDS,
    USUAL_SEPARATORS,
    collection_in,
)

MIN_SHARE_WITH_SEVERAL = 0.05
MAX_ODD_SHARE = 0.05
"""This share of the answers may be sloppy, such as by naming a label twice."""
MAX_WORDS_IN_A_LABEL = 6
_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+(\.\d+)?|\d+(,\d+)?)")


def guess_separator(answers: Sequence[str]) -> str | None:
    """Return the separator under which the answers are sets of labels, or None if there is none."""
    answers = [text for text in answers if text.strip().casefold() not in MISSING_VALUE_WORDS]
    lists = [values for values in map(collection_in, answers) if values is not None]
    if len(lists) >= (1 - MAX_ODD_SHARE) * len(answers):
        are_texts = all(isinstance(value, str) for value in chain.from_iterable(lists))
        return DEFAULT_SEPARATOR if are_texts and _are_label_sets(lists) else None
    if all(_NUMBER.fullmatch(answer.strip()) for answer in answers):
        return None
    for separator in USUAL_SEPARATORS:
        sets = [list(filter(None, map(str.strip, text.split(separator)))) for text in answers]
        if _are_separated_labels(sets) and _are_label_sets(sets):
            return separator
    return None


def _are_label_sets(sets: Sequence[Sequence[str]]) -> bool:
    """A list with repeats is a sequence, and lists that all have one length are tuples."""
    with_repeats = sum(len(set(labels)) < len(labels) for labels in sets)
    sizes = set(map(len, sets))
    return (
        with_repeats <= MAX_ODD_SHARE * len(sets)
        and (len(sizes) > 1 or sizes == {1})
        and LabelAnswers.recognises(list(chain.from_iterable(sets)))
    )


def _are_separated_labels(sets: Sequence[Sequence[str]]) -> bool:
    """Tell labels from the pieces of a sentence, of code, or of one label that has a comma."""
    with_several = sum(len(labels) > 1 for labels in sets)
    with_odd_pieces = sum(not all(map(_looks_like_a_label, labels)) for labels in sets)
    combinations = {frozenset(map(label_key, labels)) for labels in sets if labels}
    return (
        with_several >= MIN_SHARE_WITH_SEVERAL * len(sets)
        and with_odd_pieces <= MAX_ODD_SHARE * len(sets)
        # Only labels that combine freely make more combinations than there are labels.
        and len(combinations) > len(frozenset().union(*combinations))
    )


def has_balanced_brackets(text: str) -> bool:
    return all(text.count(pair[0]) == text.count(pair[1]) for pair in ("()", "[]", "{}"))


def _looks_like_a_label(text: str) -> bool:
    is_sentence = len(text.split()) > MAX_WORDS_IN_A_LABEL or text.endswith((".", "!", "?", "。"))
    return has_balanced_brackets(text) and not is_sentence
