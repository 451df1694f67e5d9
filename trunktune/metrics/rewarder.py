"""The reward of an answer is a weighted sum of reward models' scores and of metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from trunktune.config import RewardConfig, RewardSettings
from trunktune.data.questions import Question
from trunktune.errors import UserError
from trunktune.metrics import text_metric_named
from trunktune.metrics.metric import Attempt
from trunktune.metrics.reward_models import RewardModel


class Rewarder:
    """Computes the config's `rewards`, for RL and for the `reward` metric."""

    def __init__(self, config: RewardSettings, device: torch.device) -> None:
        self.config = config
        self.models = {part: RewardModel(part, device) for part in config.parts if part.model}

    def rewards(self, questions: Sequence[Question], attempts: Sequence[Attempt]) -> np.ndarray:
        return self.weighted_sum(self.part_rewards(questions, attempts))

    def weighted_sum(self, part_rewards: np.ndarray) -> np.ndarray:
        weights = np.array([[part.weight] for part in self.config.parts])
        return np.asarray((weights * part_rewards).sum(axis=0))

    def part_rewards(
        self, questions: Sequence[Question], attempts: Sequence[Attempt]
    ) -> np.ndarray:
        """Return a row for each of the config's rewards, with its value for each attempt."""
        attempts = [
            self._with_history(question, attempt)
            for question, attempt in zip(questions, attempts, strict=True)
        ]
        rows = []
        for part in self.config.parts:
            values = np.array(self._part_values(part, attempts))
            for attempt, value in zip(attempts, values, strict=True):
                if not np.isfinite(value):
                    raise UserError(
                        f"The reward of {part.model or part.metric} is {value} for "
                        f"{attempt.origin}. Fix that record or the reward."
                    )
            rows.append(values)
        return np.array(rows, float)

    def inputs(self, question: Question, attempt: Attempt) -> dict[str, str]:
        """Return the text that each reward model would read, by the model's name."""
        attempt = self._with_history(question, attempt)
        return {
            str(part.model): model.tokenizer.decode(model.encode(attempt)["input_ids"])
            for part, model in self.models.items()
        }

    def check_references(self, questions: Iterable[Question]) -> None:
        """Refuse a prompt without a reference answer, if a reward compares with one.

        That reward would be the same for every answer to the prompt.
        """
        names = [part.metric for part in self.config.parts if part.metric]
        comparing = [name for name in names if text_metric_named(name).needs_references]
        if not comparing:
            return
        for question in questions:
            if question.answer.is_empty:
                raise UserError(
                    f"The reward {comparing[0]} needs the withheld answer, but "
                    f"{question.conversation.origin} has none. Add it, or use another reward."
                )

    def _part_values(self, part: RewardConfig, attempts: Sequence[Attempt]) -> list[float]:
        if part.metric is None:
            return self.models[part].scores(attempts)
        # Answers are scored one by one, so that a reward does not depend on the rest of the batch.
        metric = text_metric_named(part.metric)
        return [metric.item_score(metric.statistics([attempt])[0]) for attempt in attempts]

    def _with_history(self, question: Question, attempt: Attempt) -> Attempt:
        if not self.models:
            return attempt
        history = question.history
        has_system_message = bool(history) and history[0]["role"] == "system"
        if self.config.system and not has_system_message:
            history.insert(0, {"role": "system", "content": self.config.system})
        return replace(attempt, history=history)
