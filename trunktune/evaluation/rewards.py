"""The reward of an answer: a weighted sum of models' scores and metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from trunktune.config import RewardConfig, Rewarding
from trunktune.errors import UserError
from trunktune.evaluation.items import Answer
from trunktune.evaluation.metrics import Scored, item_score, statistics
from trunktune.evaluation.names import is_function
from trunktune.evaluation.reward_models import RewardModel


class Rewarder:
    def __init__(self, config: Rewarding, device: torch.device) -> None:
        self.config = config
        self.models = {part: RewardModel(part, device) for part in config.parts if part.model}

    def rewards(self, questions: Sequence[Answer], items: Sequence[Scored]) -> np.ndarray:
        items = [self._with_history(*pair) for pair in zip(questions, items, strict=True)]
        total = np.zeros(len(items))
        for part in self.config.parts:
            values = np.array(self._values(part, items))
            for place in np.flatnonzero(~np.isfinite(values)):
                raise UserError(
                    f"The reward of {part.model or part.metric} is {values[place]} for "
                    f"{items[place].origin}. Mend that record or the reward."
                )
            total += part.weight * values
        return total

    def inputs(self, question: Answer, item: Scored) -> dict[str, str]:
        """What each reward model reads, decoded."""
        item = self._with_history(question, item)
        return {
            str(part.model): model.tokenizer.decode(model.encode(item)["input_ids"])
            for part, model in self.models.items()
        }

    def check_references(self, questions: Iterable[Answer]) -> None:
        """A metric would give every answer to a prompt without one the same reward."""
        metrics = [p.metric for p in self.config.parts if p.metric and not _stands_alone(p.metric)]
        for question in questions if metrics else ():
            if question.message.is_empty:
                raise UserError(
                    f"The reward {metrics[0]} needs the withheld answer, and "
                    f"{question.conversation.origin} has none. Add it, or use another reward."
                )

    def _values(self, part: RewardConfig, items: Sequence[Scored]) -> list[float]:
        if part.metric is None:
            return self.models[part].scores(items)
        # One by one, so that an answer's reward does not depend on its batch.
        return [item_score(part.metric, statistics(part.metric, [item])[0]) for item in items]

    def _with_history(self, question: Answer, item: Scored) -> Scored:
        if not self.models:
            return item
        history = question.history
        if self.config.system and not (history and history[0]["role"] == "system"):
            history.insert(0, {"role": "system", "content": self.config.system})
        return replace(item, history=history)


def _stands_alone(metric: str) -> bool:
    return is_function(metric) or metric == "json_valid"
