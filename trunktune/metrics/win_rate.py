"""The `judge` metric is the win rate before an LLM judge that compares two contenders' answers."""

import numpy as np

from trunktune.metrics.metric import Evidence, Metric

TIE_SCORE = 0.5


class Judge(Metric):
    name = "judge"
    meaning = "the share of comparisons won before a judge, with a tie as half a win"
    needs_references = False
    is_pairwise = True
    is_share = True

    def measure(self, evidence: Evidence) -> np.ndarray:
        """Let a contender tie with itself. The real rows come from `evaluation/judge/`."""
        return np.tile([TIE_SCORE, 1.0], (len(evidence.items), 1))
