"""Compare the tool calls of an answer with those that were due, whatever notation they had."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar

import numpy as np

from trunktune.answers.json_text import is_same_json
from trunktune.data.questions import Item
from trunktune.data.tool_calls import Call
from trunktune.metrics.metric import Attempt, Evidence, Metric


class CallOutcome(StrEnum):
    """How one answer used its tools, from the best to the worst. Reports store these values."""

    RIGHT_CALL = "right_call"
    RIGHTLY_NO_CALL = "rightly_no_call"
    WRONG_ARGUMENTS = "wrong_arguments"
    WRONG_TOOL = "wrong_tool"
    MISSED_CALL = "missed_call"
    NEEDLESS_CALL = "needless_call"
    MALFORMED_CALL = "malformed_call"


def call_outcome(attempt: Attempt, item: Item) -> CallOutcome:
    """Return the best outcome against any of the item's references."""
    if attempt.has_malformed_call:
        return CallOutcome.MALFORMED_CALL
    outcomes = {_compare(attempt.calls, question.calls) for question in item.answered}
    return next(outcome for outcome in CallOutcome if outcome in outcomes)


def _compare(made: Sequence[Call], due: Sequence[Call]) -> CallOutcome:
    """Of parallel calls, too few are a missed call, and too many a needless one."""
    made_names = Counter(call["name"] for call in made)
    due_names = Counter(call["name"] for call in due)
    if made_names < due_names:
        return CallOutcome.MISSED_CALL
    if made_names > due_names:
        return CallOutcome.NEEDLESS_CALL
    if made_names != due_names:
        return CallOutcome.WRONG_TOOL
    if not _are_same_calls(made, due):
        return CallOutcome.WRONG_ARGUMENTS
    return CallOutcome.RIGHT_CALL if due else CallOutcome.RIGHTLY_NO_CALL


def _are_same_calls(made: Sequence[Call], due: Sequence[Call]) -> bool:
    """Return whether each call that is due was made as often as it is due, in any order."""

    def count(call: Call, calls: Sequence[Call]) -> int:
        return sum(is_same_json(call, other) for other in calls)

    return all(0 < count(call, made) == count(call, due) for call in due)


class _CallMetric(Metric):
    scale = "right_or_wrong"
    compares_calls = True
    right_outcomes: ClassVar[frozenset[CallOutcome]]

    def measure(self, evidence: Evidence) -> np.ndarray:
        outcomes = map(call_outcome, evidence.attempts, evidence.items)
        return np.array([[outcome in self.right_outcomes, 1] for outcome in outcomes], float)


class ToolCallMatch(_CallMetric):
    name = "tool_call_match"
    meaning = (
        "the share of turns that call the right tools with the right arguments, or rightly call "
        "none"
    )
    right_outcomes = frozenset({CallOutcome.RIGHT_CALL, CallOutcome.RIGHTLY_NO_CALL})


class ToolNameMatch(_CallMetric):
    name = "tool_name_match"
    meaning = "the share of turns that call the right tools, or rightly call none"
    right_outcomes = ToolCallMatch.right_outcomes | {CallOutcome.WRONG_ARGUMENTS}
