"""The confidence of a JSON answer's top-level fields: their evidence, and its calibration."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trunktune.answers.confidence import advised_thresholds, fit_scaling
from trunktune.answers.decoding import Reply
from trunktune.answers.json_key_order import listed_keys
from trunktune.answers.json_text import Schema, is_same_json, read_json
from trunktune.models.calibration import (
    FLOAT32_STEP,
    FieldCalibration,
    FieldScalings,
    Scaling,
    log_odds,
)

SLOPE_SPREAD = 0.5
OFFSET_SPREAD = 1.0
"""How far one field's scaling is expected to lie from the pooled one, as standard deviations."""

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """A top-level key and its value, with their positions in the answer's bytes."""

    key: str
    key_start: int
    key_end: int
    value_start: int
    value_end: int


class _Example(NamedTuple):
    """One field of one validation answer."""

    logprob: float
    is_written: bool
    is_right: bool


def field_logprobs(
    tokens: Sequence[bytes], logprobs: Sequence[float], start: int, schema: Schema
) -> dict[str, float]:
    """Add up, for each top-level key, the log-probabilities of the tokens that decided it.

    Those are its value's tokens, and for an optional key those that chose to write it or to leave
    it out. A token that decides two fields counts in full for both. `tokens` spell a whole answer,
    which begins at the byte `start`.
    """
    text = b"".join(tokens)
    if text[start : start + 1] != b"{":
        return {}
    lengths = np.array([len(token) for token in tokens])
    ends = np.cumsum(lengths)
    return {
        key: float(np.sum(logprobs, where=(ends > first) & (ends - lengths < end)))
        for key, (first, end) in _deciding_spans(text, start, schema).items()
    }


def _deciding_spans(text: bytes, start: int, schema: Schema) -> dict[str, tuple[int, int]]:
    members = list(_members(text, start))
    closing = members[-1].value_end if members else start + 1
    listed, required = listed_keys(json.loads(text[start : closing + 1]), schema)
    last_required = max((n for n, each in enumerate(members) if each.key in required), default=-1)
    spans: dict[str, tuple[int, int]] = {}
    unwritten = list(listed)
    previous_end = start + 1
    for index, member in enumerate(members):
        # While a required key is still to come, the comma is no choice.
        choice_start = member.key_start if index <= last_required else previous_end
        # Decoding keeps the schema's order, so this key rules out those that are listed before it.
        position = unwritten.index(member.key) if member.key in unwritten else len(unwritten)
        spans |= dict.fromkeys(unwritten[:position], (choice_start, member.key_end))
        del unwritten[: position + 1]
        # Only the character after a number shows that it has no more digits.
        is_number = text[member.value_end - 1 : member.value_end].isdigit()
        first = member.value_start if member.key in required else choice_start
        spans[member.key] = first, member.value_end + is_number
        previous_end = member.value_end
    return spans | dict.fromkeys(unwritten, (closing, closing + 1))


def _members(text: bytes, start: int) -> Iterator[_Member]:
    characters = text.decode("latin-1")  # It has one character for each byte.

    def next_value(position: int) -> int:
        gap = _BETWEEN_VALUES.match(characters, position)
        return gap.end() if gap else position

    key_start = start + 1
    while characters[key_start] != "}":
        _, key_end = _DECODER.raw_decode(characters, key_start)
        value_start = next_value(key_end)
        _, value_end = _DECODER.raw_decode(characters, value_start)
        key = json.loads(text[key_start:key_end])
        yield _Member(key, key_start, key_end, value_start, value_end)
        key_start = next_value(value_end)


def is_field_right(key: str, answer: Any, reference: Any) -> bool:
    """Return whether both objects have the same value under the key, or both leave it out."""
    if not isinstance(answer, dict) or not isinstance(reference, dict):
        return False
    if key in answer and key in reference:
        return is_same_json(answer[key], reference[key])
    return key not in answer and key not in reference


def fit_fields(
    replies: Sequence[Reply], answers: Sequence[Any], references: Sequence[Any], schema: Schema
) -> tuple[dict[str, FieldCalibration], FieldCalibration | None]:
    """Return a calibration for each key that the schema lists, and one for all other keys.

    `answers` are the values of the finished `replies`. Keys that are data are never stored.
    """
    by_key: dict[str | None, list[_Example]] = defaultdict(list)
    for reply, answer, reference in zip(replies, answers, references, strict=True):
        listed, _ = listed_keys(answer, schema)
        for key, logprob in reply.field_logprobs.items():
            example = _Example(logprob, key in answer, is_field_right(key, answer, reference))
            by_key[key if key in listed else None].append(example)
    everything = [example for examples in by_key.values() for example in examples]
    if not everything:
        return {}, None

    def pooled_scaling(is_written: bool) -> Scaling:
        alike = [example for example in everything if example.is_written == is_written]
        logprobs, _, is_right = map(np.array, zip(*(alike or everything), strict=True))
        return fit_scaling(logprobs, is_right)

    pooled = FieldScalings(written=pooled_scaling(True), left_out=pooled_scaling(False))
    fields = {
        key: _fit_field(examples, pooled) for key, examples in by_key.items() if key is not None
    }
    return fields, _fit_field(by_key[None], pooled)


def field_confidence(
    reply: Reply, fields: Mapping[str, FieldCalibration], other_fields: FieldCalibration | None
) -> dict[str, float]:
    """Return each field's confidence in a finished reply, or else the model's own probability."""
    answer = read_json(reply.text)
    confidence = {}
    for key, logprob in reply.field_logprobs.items():
        field = fields.get(key, other_fields)
        confidence[key] = field.confidence(logprob, key in answer) if field else math.exp(logprob)
    return confidence


def whole_evidence(reply: Reply, fields: Mapping[str, float]) -> float:
    """Return the reply's log-probability, with each field's part replaced by its confidence.

    A model may hesitate over a field that it always gets right, which would hide a real doubt.
    """
    outside_fields = min((reply.logprob or 0) - sum(reply.field_logprobs.values()), 0)
    return outside_fields + sum(math.log(max(value, FLOAT32_STEP)) for value in fields.values())


def _fit_field(examples: Sequence[_Example], pooled: FieldScalings) -> FieldCalibration:
    # A rare key is nearly always rightly left out, which says nothing about its written values.
    scalings = FieldScalings(
        written=_fit_near(pooled.written, [each for each in examples if each.is_written]),
        left_out=_fit_near(pooled.left_out, [each for each in examples if not each.is_written]),
    )
    confidence = np.array([scalings.confidence(each.logprob, each.is_written) for each in examples])
    is_right = np.array([example.is_right for example in examples], bool)
    return FieldCalibration(**dict(scalings), thresholds=advised_thresholds(confidence, is_right))


def _fit_near(pooled: Scaling, examples: Sequence[_Example]) -> Scaling:
    """Fit Platt scaling under a Gaussian prior. The fewer the examples, the nearer the pooled."""
    if not examples:
        return pooled
    # Every command reads this module, and most should not wait for SciPy.
    from scipy.optimize import minimize  # noqa: PLC0415
    from scipy.special import expit  # noqa: PLC0415

    logprobs, _, is_right = map(np.array, zip(*examples, strict=True))
    features = np.stack([log_odds(logprobs), np.ones(len(examples))], axis=1)
    centre = np.array([pooled.slope, pooled.offset])
    precision = np.array([SLOPE_SPREAD, OFFSET_SPREAD]) ** -2

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ line
        pull = precision * (line - centre)
        loss = np.sum(np.logaddexp(0, logits) - is_right * logits) + pull @ (line - centre) / 2
        return loss, (expit(logits) - is_right) @ features + pull

    slope, offset = minimize(
        loss_and_gradient, centre, jac=True, bounds=[(0, None), (None, None)]
    ).x
    return Scaling(slope=slope, offset=offset)
