"""Direct preference optimisation (DPO) teaches the model to prefer the chosen answer of a pair.

A record's examples alternate: chosen, rejected, chosen, rejected.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trunktune.config import TrainingConfig
from trunktune.data.questions import Question
from trunktune.objectives.objective import Alignment, Logprobs, Loss, Records, Term
from trunktune.prompts.turns import Dropped, Turn
from trunktune.runtime.progress import progress
from trunktune.tree.merge import Example

if TYPE_CHECKING:
    from torch import Tensor

    from trunktune.prompts.encoding import EncodedChat


class PreferenceLoss(Loss):
    """DPO's sigmoid loss, with the starting model as the reference."""

    measures = ("loss", "margin", "accuracy")

    def prepare(self, batches: Iterable[Records], batch_count: int) -> None:
        """Cache the reference's log-probabilities, so that its weights need not stay in memory."""
        self.reference: dict[bytes, float] = {}
        title = "Scoring with the reference model"
        with progress(title, batch_count, self.policy.shows_progress) as advance:
            for records in batches:
                examples = {_hash(example): example for record in records for example in record}
                new_keys = [key for key in examples if key not in self.reference]
                logprobs = self.policy.logprobs([examples[key] for key in new_keys])
                self.reference.update(zip(new_keys, logprobs, strict=True))
                advance()

    def weight(self, records: Records) -> float:
        return sum(len(record) for record in records) / 2

    def terms(self, records: Records) -> Sequence[Term]:
        return [
            Term(record[start : start + 2])
            for record in records
            for start in range(0, len(record), 2)
        ]

    def sums(self, logprobs: Logprobs, terms: Sequence[Term]) -> Sequence[Tensor]:
        reference = [self.reference[_hash(example)] for term in terms for example in term.examples]
        log_ratios = logprobs.of_examples - logprobs.constant(reference)
        margins = self.training.dpo.beta * (log_ratios[::2] - log_ratios[1::2])
        losses = margins.new_zeros(()).logaddexp(-margins)  # This equals -logsigmoid(margins).
        return [losses.sum(), margins.sum(), (margins > 0).sum()]


class DirectPreference(Alignment):
    """The `dpo` objective trains on pairs of a chosen and a rejected last answer."""

    name = "dpo"
    loss = PreferenceLoss
    purpose = "(by DPO) to prefer the better answers of"
    default_metrics = ("preference_accuracy", "loss")
    sample_titles = ("Pair {}, chosen", "Pair {}, rejected")

    def encode_last_answer(self, chat: EncodedChat, index: int) -> list[Turn | Dropped]:
        if reason := Question(chat.conversation, index).pair_problem:
            return [Dropped(reason)]
        chosen, rejected = chat.fit_pair(index)
        length = max(chosen.length, rejected.length)
        if length > chat.encoder.config.max_length:
            return [Dropped("too_long", length=length)]
        if len(chosen.prompt) == 0:
            return [Dropped("empty_prompt")]
        # Only the chosen side carries these flags, so that a pair is counted once.
        return [chosen, replace(rejected, truncated=False, loses_system=False)]

    def max_term_tokens(self, training: TrainingConfig, longest_example: int) -> int:
        return 2 * longest_example

    def inspection_fields(self, question: Question) -> dict[str, Any]:
        return {"rejected": question.answer.rejected}


def _hash(example: Example) -> bytes:
    return hashlib.blake2b(example.ids.tobytes() + example.trained.tobytes()).digest()[:16]
