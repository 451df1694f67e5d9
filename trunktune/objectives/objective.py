"""What the rest of the library needs from a way of training.

Every command reads the table of objectives, so their modules import torch for its types alone.
A loss uses tensors' own methods, and reaches the model through a `Policy`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from trunktune.config import PromptConfig, TrainingConfig
from trunktune.data.conversation import Conversation
from trunktune.data.questions import Question
from trunktune.prompts.tokens import TokenizedRecords, Tokens
from trunktune.prompts.turns import Dropped, Refused, Turn
from trunktune.tree.merge import Example

if TYPE_CHECKING:
    from torch import Tensor

    from trunktune.objectives.policy import Policy
    from trunktune.prompts.encoding import EncodedChat, Encoder

Records = Sequence[Sequence[Example]]


@dataclass(frozen=True)
class Term:
    """One summand of a loss, with the examples that it needs in the same tree."""

    examples: Sequence[Example]


@dataclass(frozen=True)
class Logprobs:
    """Of the targets of some terms' examples, in their order."""

    of_tokens: Tensor
    of_examples: Tensor


class Loss(ABC):
    """A step's loss is the sum over its terms, divided by the weight of all its records.

    So neither the split into trees nor the split over processes changes the gradient.
    """

    measures: ClassVar[tuple[str, ...]] = ("loss",)
    """The names of what `sums` returns, beginning with `loss`."""
    watched: ClassVar[str] = "loss"
    """The measure by which validation ranks checkpoints."""
    lower_is_better: ClassVar[bool] = True

    def __init__(self, training: TrainingConfig, policy: Policy) -> None:
        self.training, self.policy = training, policy

    def begin(self, batches: Iterable[Records], count: int) -> None:  # noqa: B027
        """Sees the starting model, and `count` batches with all that this process will meet."""

    @abstractmethod
    def weight(self, records: Records) -> float: ...

    @abstractmethod
    def terms(self, records: Records) -> Sequence[Term]: ...

    @abstractmethod
    def sums(self, logprobs: Logprobs, terms: Sequence[Any]) -> Sequence[Tensor]: ...


class Objective(ABC):
    name: ClassVar[str]
    loss: ClassVar[type[Loss]]
    purpose: ClassVar[str] = ""
    """For the report, between "trained" and the data's name."""
    default_metrics: ClassVar[tuple[str, ...]]
    rate_factor: ClassVar[float] = 1.0
    """On the default learning rate."""
    needs_answers: ClassVar[bool] = True
    """Otherwise the model writes its own, and each record's questions are kept with its tokens."""
    needs_rewards: ClassVar[bool] = False
    sample_titles: ClassVar[tuple[str, ...]] = ("Example {}",)
    """For the examples that are shown together, with their number."""

    @abstractmethod
    def turns(self, encoder: Encoder, conversation: Conversation) -> Iterator[Turn | Dropped]:
        """What it takes from a conversation, or why it cannot."""

    def faults(self, training: TrainingConfig, prompt: PromptConfig) -> Iterator[str]:
        """Settings that it cannot work under."""
        yield from ()

    def records(self, tokens: Tokens, split: str) -> TokenizedRecords:
        return tokens.split(split)

    def largest_term(self, training: TrainingConfig, longest_example: int) -> int:
        """The most tokens that one pass may have to hold."""
        return longest_example

    def answer_limit(self, training: TrainingConfig) -> int | None:
        """The default of `evaluation.max_new_tokens`."""
        return None

    def about(self, question: Question) -> dict[str, Any]:
        """What `inspect --json` says of an example, beside its tokens."""
        return {}


class Alignment(Objective):
    """It trains on a chat's last answer, and is meant to stay near the model that it starts as."""

    rate_factor = 0.1

    @abstractmethod
    def last_turns(self, chat: EncodedChat, index: int) -> list[Turn | Dropped]: ...

    def turns(self, encoder: Encoder, conversation: Conversation) -> Iterator[Turn | Dropped]:
        chat = encoder.chat(conversation)
        for index in conversation.answers():
            message = conversation.messages[index]
            if message.role == "text":
                yield Dropped("raw_text")
            elif message.final and message.trained:
                try:
                    yield from self.last_turns(chat, index)
                except Refused as error:
                    yield Dropped("refused_by_template", str(error))

    def faults(self, training: TrainingConfig, prompt: PromptConfig) -> Iterator[str]:
        if prompt.train_on == "all":
            yield "prompt.train_on: all is for the sft objective. Remove it."
