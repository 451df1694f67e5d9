"""What an answer type provides to the data, to decoding, to the export and to the report."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from trunktune.answers.confidence import fit_scaling
from trunktune.answers.decoding import Decoder, Reply
from trunktune.config import AnswersConfig
from trunktune.data.answer_form import AnswerForm
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import TYPED_REASONING_END, Conversation, Message
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question, final_questions
from trunktune.models.calibration import Calibration
from trunktune.prompts.encoding import Encoder


class ScoredAnswer(Protocol):
    """One test item with the candidate's answer to it, as a report section reads it."""

    @property
    def prompt(self) -> str: ...
    @property
    def prediction(self) -> str: ...
    @property
    def references(self) -> Sequence[str]: ...
    @property
    def confidence(self) -> float | None: ...
    @property
    def field_confidence(self) -> Mapping[str, float]: ...


class AnswerType(ABC):
    """One value of `answers.type`, together with the labels or the schema of one data set.

    The defaults leave an answer as it is, so a type overrides only what it constrains.
    """

    name: ClassVar[str]
    default_metrics: ClassVar[tuple[str, ...]] = ()
    """Where this is empty, the training objective chooses the metrics."""
    is_constrained: ClassVar[bool] = True
    has_confidence: ClassVar[bool] = False
    has_field_confidence: ClassVar[bool] = False
    calibration_characters: ClassVar[float] = math.inf
    """About how much text calibration may have the model write, where answers can be long."""
    blank_is_an_answer: ClassVar[bool] = False
    """If true, a blank cell is an answer, which `normalize` writes out. Otherwise it is missing."""
    constraint_in_card: str = ""
    """The words by which an export's card points at the files of `export_files`."""
    request_in_card: ClassVar[str] = ""
    """The sentences in which a GGUF export's card explains `served_request_fields`."""

    def __init__(self, form: AnswerForm | None) -> None:
        self.form = form

    # Finding the type and its form

    @classmethod
    @abstractmethod
    def owns(cls, form: AnswerForm | None) -> bool:
        """Return whether a stored form is of this type."""

    @classmethod
    @abstractmethod
    def recognises(cls, answers: Sequence[str]) -> bool:
        """Return whether a data set with these answers is likely to be of this type."""

    @classmethod
    def guessed_config(cls, questions: Iterable[Question]) -> AnswersConfig:
        """Return the `answers` section for data that this type `recognises`."""
        return AnswersConfig.model_validate({"type": cls.name})

    @classmethod
    @abstractmethod
    def from_data(cls, prompts: Prompts, config: AnswersConfig) -> tuple[Self, list[str]]:
        """Learn the form from the config and the data. Also return notes for the user."""

    @classmethod
    def from_config(cls, config: AnswersConfig, output_pattern: str | None) -> Self | None:
        """Return the type as the config alone describes it, or None if that takes data."""
        return None

    def without_inferred_rules(self, config: AnswersConfig) -> Self:
        """Return the type with only those rules that the user wrote into the config."""
        return self

    # Reading answers

    def normalize(self, text: str) -> str:
        """Return the answer in the trained spelling and spacing. Any other text is unchanged."""
        return text

    def validate(self, answer: Message) -> None:
        """Raise `BadRecord` if a model of this type could not give the data's answer."""
        if self.is_constrained and has_reasoning_or_calls(answer):
            raise BadRecord("an answer with reasoning or a tool call needs answers.type: text.")

    def is_valid(self, text: str) -> bool:
        """Return whether a model of this type could have given another contender's answer."""
        try:
            self.validate(Message("assistant", text))
        except BadRecord:
            return False
        return True

    def can_be_trained(self, text: str) -> bool:
        """Return whether a teacher's answer may be written into a training file."""
        return True

    def normalizing_notes(self, rewritten: int, invalid: Mapping[str, list[str]]) -> list[str]:
        """Describe how many training answers were rewritten, and each split's invalid answers."""
        return []

    def output_value(self, text: str) -> Any:
        """Return a model's answer as `generate` and `Model.predict` give it."""
        return text

    def constant_answers(self) -> list[str]:
        """Return what the constant baseline should try besides the commonest answers."""
        return []

    # Asking a model

    @property
    def instruction(self) -> str:
        """The text that explains the form to a model that was not trained on it."""
        return ""

    def decoder(self, encoder: Encoder) -> Decoder:
        """Return the decoder for a local model that has this encoder."""
        return Decoder(encoder)

    def check_decodable(self, prompts: Prompts, encoder: Encoder) -> list[str]:
        """Raise if the form cannot be decoded, before any weights load. Return notes."""
        self.decoder(encoder)
        return []

    def request_fields(self) -> dict[str, Any]:
        """Return the fields that constrain a request to any OpenAI-compatible endpoint."""
        return {}

    def served_request_fields(self, answer_prefix: str = "") -> dict[str, Any]:
        """Return the fields that constrain a request to our own export under llama-server.

        `answer_prefix` is what the model was trained to write before every answer.
        """
        return {}

    # Confidence

    def is_right(self, answer: str, reference: str) -> bool:
        """Return whether an answer is wholly right, which is what its confidence is about."""
        return answer == reference

    def fit_calibration(self, replies: Sequence[Reply], references: Sequence[str]) -> Calibration:
        """Fit the confidence to replies to validation questions. Each has a `logprob`."""
        pairs = zip(replies, references, strict=True)
        is_right = np.array([self.is_right(reply.text, reference) for reply, reference in pairs])
        scaling = fit_scaling(np.array([reply.logprob for reply in replies]), is_right)
        return Calibration(**dict(scaling), rows=len(replies))

    def with_confidence(self, reply: Reply, calibration: Calibration | None) -> Reply:
        """Return the reply with the confidence that follows from its `logprob`, if it has one."""
        if reply.logprob is None:
            return reply
        if calibration is None:
            return replace(reply, confidence=math.exp(reply.logprob))
        return replace(reply, confidence=float(calibration.confidence(reply.logprob)))

    # Showing a model

    def export_files(self, calibration: Calibration | None) -> dict[str, Any]:
        """Return the JSON files that an export carries, by their names."""
        return {}

    @classmethod
    def report_section(
        cls, answers: Sequence[ScoredAnswer], calibration: Calibration | None
    ) -> dict[str, Any]:
        """Return the fields that this type adds to the report's manifest.

        `ReportManifest` must declare each field. Unless a field `NAME` is None, the report includes
        the template `NAME.html`, which sets `link_text` for the navigation and has the id `NAME`.
        """
        return {}


def has_reasoning_or_calls(answer: Message) -> bool:
    return bool(answer.tool_calls or answer.reasoning or TYPED_REASONING_END in answer.content)


def answered_questions(conversation: Conversation) -> list[Question]:
    """Return the conversation's questions that have an answer. Raw text has none."""
    return [
        question
        for question in final_questions(conversation)
        if not question.answer.is_empty and not question.is_raw_text
    ]


def task_questions(prompts: Prompts, split: str) -> Iterator[Question]:
    """Yield a split's answered questions, without `data.mix`, which may be of another task."""
    for conversation in prompts.main_conversations(split):
        yield from answered_questions(conversation)


def askable_questions(prompts: Prompts, split: str) -> Iterator[Question]:
    """Yield those of `task_questions` whose prompt is not blank."""
    for question in task_questions(prompts, split):
        if not question.is_blank(prompts.manifest.input_is_in_system_text):
            yield question


def split_to_learn_from(prompts: Prompts) -> str:
    """Return the split that decides the form. With `evaluate --data`, all data is test data."""
    return "train" if prompts.manifest.records["train"] else "test"
