"""Say early in a run when a reward is the same for all answers to a prompt, and teaches nothing."""

import logging
from collections.abc import Sequence

import numpy as np

from trunktune.config import RewardConfig
from trunktune.metrics.metric import Attempt

logger = logging.getLogger(__name__)

BATCHES_WATCHED = 10


class RewardWatch:
    """Watches the first batches of sampled answers, once `report_within` has been called."""

    def __init__(self, group_size: int) -> None:
        self._group_size = group_size
        self._batches_left = 0
        self._rewards: list[np.ndarray] = []
        self._only_reasoning = 0

    def report_within(self, batch_count: int) -> None:
        self._batches_left = min(batch_count, BATCHES_WATCHED)

    def observe(
        self, parts: Sequence[RewardConfig], rewards: np.ndarray, attempts: Sequence[Attempt]
    ) -> None:
        """Take one batch. `rewards` has a row for each part, and a column for each answer."""
        if self._batches_left <= 0:
            return
        self._batches_left -= 1
        self._rewards.append(rewards)
        self._only_reasoning += sum(
            bool(attempt.reasoning) and not attempt.prediction for attempt in attempts
        )
        if self._batches_left == 0:
            for part, values in zip(parts, np.hstack(self._rewards), strict=True):
                if not np.ptp(values.reshape(-1, self._group_size), axis=1).any():
                    logger.warning(self._describe(part, values))

    def _describe(self, part: RewardConfig, values: np.ndarray) -> str:
        seen = "the same for all answers to a prompt" if np.ptp(values) else f"{values[0]:g}"
        advice = "Check the reward, or start from a model that sometimes earns it."
        if self._only_reasoning:
            advice = (
                f"{self._only_reasoning:,} of them are empty, because they ended while the model "
                "reasoned. Raise training.rlhf.max_new_tokens."
            )
        return (
            f"The reward {part.model or part.metric} never varies, and so teaches nothing: it was "
            f"{seen} in the first {len(values):,} sampled answers. {advice}"
        )
