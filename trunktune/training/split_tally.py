"""Count what tokenizing does to the records of a split, and explain any large loss."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from trunktune.data.conversation import Conversation
from trunktune.prompts.turns import DROP_REASONS, Dropped, Turn


@dataclass
class SplitTally:
    """Counts what happens to the records and turns of a split, or of a part of one."""

    keeps_only_openings: bool
    """Under `prompt.truncate: right`, a long chat is meant to lose its later turns."""
    records: int = 0
    with_rejected: int = 0
    rejected_turns: int = 0
    turns: int = 0
    trained_tokens: int = 0
    truncated: int = 0
    longest_answer: int = 0
    lost_system: int = 0
    escaped: int = 0
    dropped: Counter[str] = field(default_factory=lambda: Counter(too_long=0))
    first_dropped: dict[str, str] = field(default_factory=dict)
    too_long_lengths: list[int] = field(default_factory=list)
    answer_indices: list[int] = field(default_factory=list)
    """The message indices of the usable turns in the latest conversation."""

    def count_and_filter(
        self, turns: Iterator[Turn | Dropped], conversation: Conversation
    ) -> Iterator[Turn]:
        """Count a conversation's turns, and yield those that were not dropped.

        They are streamed, because each turn of a long chat holds a copy of its history.
        """
        self.records += 1
        self.with_rejected += any(message.rejected for message in conversation.messages)
        self.answer_indices = []
        has_turns = False
        for turn in turns:
            has_turns = True
            if isinstance(turn, Dropped):
                self._count_dropped(turn.reason, f"{conversation.origin} {turn.detail}".strip())
                if turn.length and not (self.keeps_only_openings and self.answer_indices):
                    self.too_long_lengths.append(turn.length)
                continue
            self.turns += 1
            self.rejected_turns += conversation.messages[turn.index].rejected
            self.truncated += turn.truncated
            self.longest_answer = max(self.longest_answer, len(turn.target))
            self.lost_system += turn.loses_system
            self.answer_indices.append(turn.index)
            yield turn
        if not has_turns:
            self._count_dropped("zero_weight", conversation.origin)

    def add(self, later: "SplitTally") -> None:
        """Add the counts of the records that follow those which are counted here."""
        self.records += later.records
        self.with_rejected += later.with_rejected
        self.rejected_turns += later.rejected_turns
        self.turns += later.turns
        self.trained_tokens += later.trained_tokens
        self.truncated += later.truncated
        self.longest_answer = max(self.longest_answer, later.longest_answer)
        self.lost_system += later.lost_system
        self.escaped += later.escaped
        self.dropped.update(later.dropped)
        for reason, origin in later.first_dropped.items():
            self.first_dropped.setdefault(reason, origin)
        self.too_long_lengths += later.too_long_lengths

    @property
    def answers(self) -> int:
        """The number of answers that the data has to train on. A pair counts as one."""
        lost = len(self.too_long_lengths) + self.dropped["refused_by_template"]
        return self.turns - self.rejected_turns + lost

    def length_to_lose_at_most(self, fraction: float) -> int:
        """Return the least `max_length` that drops no more, or 0 if the current one does not."""
        allowed = math.floor(round(fraction * self.answers, 6))  # 0.29 * 100 is just under 29.
        longest_first = sorted(self.too_long_lengths, reverse=True)
        return longest_first[allowed] if len(longest_first) > allowed else 0

    def _count_dropped(self, reason: str, origin: str) -> None:
        self.dropped[reason] += 1
        self.first_dropped.setdefault(reason, origin)


def explain_large_losses(tally: SplitTally, allowed_fraction: float) -> Iterator[str]:
    """Yield an error for each cause that spoils more of the training answers than is allowed."""
    otherwise = "To train without them, raise data.max_bad_fraction to their share."
    if length := tally.length_to_lose_at_most(allowed_fraction):
        lengths = tally.too_long_lengths
        for_all = f", or to {max(lengths)} to keep them all" if max(lengths) > length else ""
        yield (
            f"{len(lengths):,} of {tally.answers:,} training examples are longer than "
            f"prompt.max_length. Set it to at least {length}{for_all}. {otherwise}"
        )
    refused = tally.dropped["refused_by_template"]
    if refused / tally.answers > allowed_fraction:
        yield (
            f"The template refuses {refused:,} of {tally.answers:,} training examples (first: "
            f"{tally.first_dropped['refused_by_template']}). Fix them, or change prompt.template. "
            f"{otherwise}"
        )
    if tally.lost_system / tally.answers > allowed_fraction:
        yield (
            f"The template drops a later system message from {tally.lost_system:,} of "
            f"{tally.answers:,} training examples. Join it to the first system message, or change "
            "prompt.template. To train without it, raise data.max_bad_fraction to their share."
        )


def explain_empty_training_split(tally: SplitTally, max_length: int) -> str:
    if not tally.records:
        return (
            "The training split is empty. Add records or a train file, or lower "
            "data.validation_fraction and data.test_fraction."
        )
    if lengths := tally.too_long_lengths:
        return (
            f"prompt.max_length is {max_length}, which leaves no training example: the shortest "
            f"has {min(lengths)} tokens. To keep them all, set it to {max(lengths)}."
        )
    reasons = "; ".join(
        f"{DROP_REASONS[reason]} (first: {origin})"
        for reason, origin in tally.first_dropped.items()
    )
    return (
        f"Every training record was dropped. There were records {reasons}. "
        "Check the columns, the template and training.objective."
    )
