"""The stored model, which evaluation, `generate`, Python and the export's checks all ask."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from trunktune.answers.confidence import MIN_CALIBRATION_RECORDS
from trunktune.answers.decoding import MIN_STORED_TOKEN_LIMIT, Reply
from trunktune.config import Device, PatternConfig, Precision
from trunktune.contenders.given_records import given_rows
from trunktune.contenders.local_model import LocalModel, token_limit_for
from trunktune.data.cells import as_text, find_path, is_blank
from trunktune.data.patterns import columns_of
from trunktune.data.personal.redactor import Redactor
from trunktune.data.questions import Question
from trunktune.data.reader import Reader
from trunktune.data.record_questions import read_part_questions
from trunktune.data.sources import SourcePart
from trunktune.models.exported import carried_cascade
from trunktune.models.loading import load_unmerged
from trunktune.models.opening import open_model
from trunktune.models.stored import ModelManifest
from trunktune.tree.merge import Ids
from trunktune.tree.probe import enable_trees

logger = logging.getLogger(__name__)

ASSUMED_LONGEST_ANSWER = 1024
"""A version that did not record its longest answer is taken to have had one of this length."""


def stored_token_limit(manifest: ModelManifest) -> int:
    """Return the most tokens that a version writes, in evaluation and wherever it is served."""
    training = manifest.training
    rollout_limit = training.rlhf.max_new_tokens if training.objective == "rlhf" else 0
    longest_answer = manifest.longest_answer
    if not longest_answer and not rollout_limit:
        longest_answer = min(manifest.encoding.max_length, ASSUMED_LONGEST_ANSWER)
    limits = token_limit_for(longest_answer), rollout_limit, manifest.max_new_tokens
    return max(MIN_STORED_TOKEN_LIMIT, *limits)


class Model(LocalModel):
    """A stored model or an export, from a folder or URL. Its weights load with the first answer.

    The folder decides the prompt format, the columns, the labels or schema, the calibration, and
    what is redacted. Only the hardware, and perhaps the token limit, are the caller's choice.
    Only an export knows its `name` and `version`, and the `cascade` that the version has, if any.
    """

    token_limit: int

    def __init__(
        self,
        path: str | Path,
        *,
        precision: Precision = "auto",
        device: Device = "auto",
        max_new_tokens: int | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.stored, export = open_model(str(path), trust_remote_code)
        self.path = (export or self.stored).path
        self.name = export.manifest.model if export else None
        self.version = export.manifest.version if export else None
        self.cascade = carried_cascade(export) if export else None
        self.base_warning = self.stored.check_base()
        if self.base_warning:
            logger.warning(self.base_warning)
        super().__init__(self.stored.spec(precision, device))
        description = export.manifest.description if export else None
        limit = description.token_limit if description else stored_token_limit(self.stored.manifest)
        self.token_limit = max_new_tokens or limit
        self.redactor = Redactor.of(self.stored.manifest.redact)
        self._has_predicted = False

    @property
    def columns(self) -> list[str]:
        """The columns that its prompt is made from. A model of chats has none."""
        return list(columns_of(self.stored.manifest.patterns.input))

    @property
    def notes(self) -> list[str]:
        """What the user should know about all of its answers."""
        if self.spec.calibration or not self.answer_type.has_confidence:
            return []
        return [
            "The confidence is left empty, because this model is not calibrated. Train it again "
            f"with at least {MIN_CALIBRATION_RECORDS} validation records. If it had fewer, add "
            "data or raise data.validation_fraction."
        ]

    def answer(self, records: Iterable[Any]) -> list[str]:
        """Return a greedy answer for each record, or for each row of a DataFrame.

        A record is a row of any data format, or a string: the model's one cell, or a user message.
        """
        return [as_text(fields["prediction"]) for fields in self._predict_records(records)]

    def predict(self, records: Iterable[Any]) -> list[dict[str, Any]]:
        """Return each answer as a dict, with the `prediction` and, unless it is text, `confidence`.

        JSON also has `field_confidence`, and an answer that ran into the token limit `truncated`.
        A chat with tools has `tool_calls`: a list of dicts, each with a `name` and `arguments`.
        """
        if not self._has_predicted:
            self._has_predicted = True
            for note in self.notes:
                logger.warning(note)
        return self._predict_records(records)

    def predict_questions(
        self, questions: Sequence[Question | None]
    ) -> list[tuple[dict[str, Any], str]]:
        """Return each question's output fields, and what is wrong with the answer, if anything.

        None stands for a record that is wholly empty.
        """
        asked = {
            index: question
            for index, question in enumerate(questions)
            if question and not question.is_blank(True)
        }
        answered = self.reply(list(asked.values()), self.token_limit) if asked else []
        replies = dict(zip(asked, answered, strict=True))
        in_order = [replies.get(index, Reply("", "not_asked")) for index in range(len(questions))]
        return [
            (self.output_fields(reply, question), self._problem_with(reply))
            for question, reply in zip(questions, in_order, strict=True)
        ]

    def prompt_for(self, question: Question) -> Ids:
        """Return the prompt's ids. However the question was made, it is redacted as in training."""
        redacted = self.redactor.prompts_in(question.conversation)
        return super().prompt_for(replace(question, conversation=redacted))

    def output_fields(self, reply: Reply, question: Question | None = None) -> dict[str, Any]:
        """Return the reply as `predict` gives it. A question with tools always has `tool_calls`."""
        fields: dict[str, Any] = {"prediction": self.answer_type.output_value(reply.text)}
        if self.answer_type.has_confidence:
            # Without calibration it is the model's own probability, which is often far too high.
            confidence = reply.confidence if self.spec.calibration else None
            fields["confidence"] = None if confidence is None else round(confidence, 6)
        if self.answer_type.has_field_confidence:
            rounded = {key: round(value, 6) for key, value in reply.field_confidence.items()}
            fields["field_confidence"] = None if fields["confidence"] is None else rounded
        if reply.ending == "token_limit":
            fields["truncated"] = True
        if reply.calls or (question and question.conversation.tools):
            fields["tool_calls"] = list(reply.calls)
        return fields

    def unmerged(self) -> Self:
        """Return a copy that keeps its adapter apart from the base, to check a merge against."""
        other = copy(self)
        other.network = load_unmerged(self.spec.base, self.spec.weights).eval()
        enable_trees(other.network)
        return other

    def questions_of(self, records: Iterable[Any]) -> list[Question | None]:
        """Return each record's question, or None for a record that is wholly empty."""
        patterns = PatternConfig(input=self.stored.manifest.patterns.input)
        mapped = self.stored.manifest.columns
        questions: list[Question | None] = []
        system = self.stored.manifest.task_system_text
        shared = {mapped.get("system", "system"): system} if system else {}
        for number, row in enumerate(given_rows(records, self.columns, shared), 1):
            if all(map(is_blank, row.values())):
                questions.append(None)
            else:
                # A record may have the training data's column names, or the format's own.
                columns = {name: mapped[name] for name in mapped if find_path(mapped[name], row)}
                reader = Reader(None, columns, patterns, needs_answers=False)
                part = SourcePart("records", "test", iter([(number, row)]))
                questions += read_part_questions(part, reader, self.redactor.kinds)
        return questions

    def _predict_records(self, records: Iterable[Any]) -> list[dict[str, Any]]:
        results = self.predict_questions(self.questions_of(records))
        for problem, count in Counter(problem for _, problem in results if problem).items():
            logger.warning(f"{count:,} records {problem}.")
        return [fields for fields, _ in results]

    def _problem_with(self, reply: Reply) -> str:
        """Return the end of a sentence that begins with a number of records, or ""."""
        if reply.ending == "not_asked":
            return "have an empty question, and so an empty answer"
        if reply.ending == "unanswerable":
            return "have no answer, because they are too long or the template refuses them"
        if reply.ending == "token_limit":
            return (
                f"are marked as truncated, because their answers reached {self.token_limit:,} "
                "tokens or the end of the model's context"
            )
        if reply.has_malformed_call:
            return "have a malformed tool call, which is in their prediction but not in tool_calls"
        return ""
