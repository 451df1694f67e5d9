"""The base classes of a training objective and of its loss.

Every command reads the table of objectives, so their modules import torch for type checking only.
A loss therefore calls methods of tensors, and reaches the model through a `Policy`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from trunktune.config import PromptConfig, TrainingConfig
from trunktune.data.conversation import Conversation
from trunktune.data.questions import Question
from trunktune.prompts.tokens import TokenizedRecords, Tokens
from trunktune.prompts.turns import ChatRefusedError, Dropped, Turn
from trunktune.tree.merge import Example

if TYPE_CHECKING:
    from torch import Tensor

    from trunktune.objectives.policy import Policy
    from trunktune.prompts.encoding import EncodedChat, Encoder

Records = Sequence[Sequence[Example]]


@dataclass(frozen=True)
class Term:
    """A term is one summand of a loss. Its examples are always computed in the same tree."""

    examples: Sequence[Example]


@dataclass(frozen=True)
class Logprobs:
    """The log-probability of each target token, and of each example, in the terms' order."""

    of_tokens: Tensor
    of_examples: Tensor
    constant: Callable[[Any], Tensor]
    """Turns numbers into a tensor beside these, without waiting for the device."""


class Loss(ABC):
    """A step's loss is the sum over its terms, divided by the weight of all its records.

    Splitting a step into trees, or over processes, therefore does not change the gradient.
    """

    measures: ClassVar[tuple[str, ...]] = ("loss",)
    """The names of the values that `sums` returns. The first is always `loss`."""
    watched: ClassVar[str] = "loss"
    """Validation ranks checkpoints by this measure."""
    lower_is_better: ClassVar[bool] = True

    def __init__(self, training: TrainingConfig, policy: Policy) -> None:
        self.training = training
        self.policy = policy

    def prepare(self, batches: Iterable[Records], batch_count: int) -> None:  # noqa: B027
        """Do any work that needs the starting model, before the first step.

        `batches` holds every record that this process will train or validate on.
        """

    @abstractmethod
    def weight(self, records: Records) -> float:
        """Return what the sums over these records are divided by, such as their token count."""

    @abstractmethod
    def terms(self, records: Records) -> Sequence[Term]:
        """Split the records into the terms of the loss."""

    @abstractmethod
    def sums(self, logprobs: Logprobs, terms: Sequence[Any]) -> Sequence[Tensor]:
        """Return each of `measures`, summed over the terms."""


class Objective(ABC):
    """An objective decides which turns of a conversation are trained, and with which loss."""

    name: ClassVar[str]
    loss: ClassVar[type[Loss]]
    purpose: ClassVar[str] = ""
    """The report puts these words between "trained" and the name of the data."""
    default_metrics: ClassVar[tuple[str, ...]]
    learning_rate_factor: ClassVar[float] = 1.0
    """Scales the default learning rate."""
    needs_answers: ClassVar[bool] = True
    """If false, the model samples its answers, and questions are stored beside the tokens."""
    needs_rewards: ClassVar[bool] = False
    sample_titles: ClassVar[tuple[str, ...]] = ("Example {}",)
    """The titles of examples that `inspect` shows together. `{}` is the sample's number."""

    @abstractmethod
    def turns(self, encoder: Encoder, conversation: Conversation) -> Iterator[Turn | Dropped]:
        """Yield each turn to train on, or the reason why it is dropped."""

    def config_problems(self, training: TrainingConfig, prompt: PromptConfig) -> Iterator[str]:
        """Yield a message for each setting that this objective cannot work with."""
        yield from ()

    def records(self, tokens: Tokens, split: str) -> TokenizedRecords:
        """Return a split's records in the form that the loss reads."""
        return tokens.split(split)

    def max_term_tokens(self, training: TrainingConfig, longest_example: int) -> int:
        """Return the size of the largest term, which must fit in one forward pass."""
        return longest_example

    def answer_limit(self, training: TrainingConfig) -> int | None:
        """Return the default of `evaluation.max_new_tokens`, if the objective sets one."""
        return None

    def inspection_fields(self, question: Question) -> dict[str, Any]:
        """Return the keys that `inspect --json` shows for an example, beside its tokens."""
        return {}


class Alignment(Objective):
    """An alignment objective trains on a chat's last answer, and stays near the starting model."""

    learning_rate_factor = 0.1

    @abstractmethod
    def encode_last_answer(self, chat: EncodedChat, index: int) -> list[Turn | Dropped]:
        """Return the turns for the answer at `index`, or the reason why it is dropped."""

    def turns(self, encoder: Encoder, conversation: Conversation) -> Iterator[Turn | Dropped]:
        chat = encoder.chat(conversation)
        for index in conversation.answers():
            message = conversation.messages[index]
            if message.role == "text":
                yield Dropped("raw_text")
            elif message.final and message.trained:
                try:
                    yield from self.encode_last_answer(chat, index)
                except ChatRefusedError as error:
                    yield Dropped("refused_by_template", str(error))

    def config_problems(self, training: TrainingConfig, prompt: PromptConfig) -> Iterator[str]:
        if prompt.train_on == "all":
            yield "prompt.train_on: all works only with the sft objective. Remove it."
