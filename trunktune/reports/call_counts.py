"""Count how each contender used its tools, and pick examples of the candidate's mistakes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from trunktune.artifacts import Stored
from trunktune.contenders.contender import CONSTANT
from trunktune.evaluation.predictions import Prediction, Results
from trunktune.metrics.tool_calls import CallOutcome

EXAMPLES_PER_MISTAKE = 5
MISTAKE_TITLES = {
    CallOutcome.WRONG_TOOL: "wrong tool",
    CallOutcome.WRONG_ARGUMENTS: "wrong arguments",
    CallOutcome.MISSED_CALL: "missed call",
    CallOutcome.NEEDLESS_CALL: "needless call",
    CallOutcome.MALFORMED_CALL: "malformed call",
}


class CallCounts(Stored):
    """Each of the `turns` that a contender answered has one outcome. `due` of them call a tool."""

    turns: int
    due: int
    right_call: int = 0
    rightly_no_call: int = 0
    wrong_tool: int = 0
    wrong_arguments: int = 0
    missed_call: int = 0
    needless_call: int = 0
    malformed_call: int = 0


def count_calls(contenders: Mapping[str, Results], items: np.ndarray) -> dict[str, CallCounts]:
    """Count on the marked items. The constant baseline has other answers for each metric."""
    counts = {}
    for name, results in contenders.items():
        rows = [row for row in compress(results.rows, items) if row.call_outcome]
        if rows and name != CONSTANT.name:
            outcomes = Counter(row.call_outcome for row in rows)
            # Where one reference calls a tool and another does not, either answer is right.
            due = sum(
                row.is_call_due and row.call_outcome != CallOutcome.RIGHTLY_NO_CALL for row in rows
            )
            counts[name] = CallCounts(turns=len(rows), due=due, **outcomes)
    return counts


def call_mistakes(rows: Sequence[Prediction], items: np.ndarray) -> dict[str, list[Prediction]]:
    """Return the first few marked items with each kind of mistake, by the mistake's title."""
    counted = list(compress(rows, items)) if rows else []
    return {
        title: [row for row in counted if row.call_outcome == mistake][:EXAMPLES_PER_MISTAKE]
        for mistake, title in MISTAKE_TITLES.items()
    }
