"""`answers.type: json`: every answer is JSON that follows one schema."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from trunktune.answers.answer_type import (
    AnswerType,
    ScoredAnswer,
    askable_questions,
    split_to_learn_from,
    task_questions,
)
from trunktune.answers.confidence import fit_scaling
from trunktune.answers.decoding import Reply
from trunktune.answers.json_confidence import field_confidence, fit_fields, whole_evidence
from trunktune.answers.json_decoder import JsonDecoder
from trunktune.answers.json_grammar import AnswerWriter, with_sets_as_lists
from trunktune.answers.json_key_order import reorder_schema, sort_keys_by_schema
from trunktune.answers.json_report import json_report
from trunktune.answers.json_schema_inference import SchemaBuilder
from trunktune.answers.json_sets import SchemaSets
from trunktune.answers.json_text import (
    SEPARATOR_STYLES,
    Schema,
    format_json,
    is_same_json,
    matching_separators,
    parse_json,
    read_json,
)
from trunktune.answers.json_validation import SchemaValidator, parse_schema
from trunktune.answers.served_schema import served_schema
from trunktune.config import AnswersConfig
from trunktune.data.answer_form import AnswerForm
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Message
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question
from trunktune.errors import UserError
from trunktune.models.calibration import Calibration
from trunktune.prompts.encoding import Encoder

MIN_SHARE_TO_GUESS = 0.9
"""Answers are guessed to be JSON if this share of them are objects or lists."""
ANSWERS_TRIED_IN_DECODING = 200
MAX_UNDECODABLE_SHARE = 0.05
"""Up to this share, the other answers teach the model to write these in other tokens."""


class JsonAnswers(AnswerType):
    name = "json"
    default_metrics = ("json_field_f1", "json_match", "json_valid")
    has_confidence = True
    has_field_confidence = True
    calibration_characters = 200_000
    constraint_in_card = "the JSON Schema in `schema.json`"
    request_in_card = (
        "Its `response_format` constrains llama-server and Ollama to the schema, which is restated "
        "in the terms that they follow. Other servers need `schema.json` in its place."
    )
    form: AnswerForm

    def __init__(self, form: AnswerForm | None) -> None:
        super().__init__(form)
        self._sets = SchemaSets(self.schema)
        if self._sets.exist:
            self.constraint_in_card += (
                " (most servers refuse its `uniqueItems`: remove that, and drop repeated items)"
            )

    @property
    def schema(self) -> Schema:
        return self.form.json_schema or {}

    @classmethod
    def owns(cls, form: AnswerForm | None) -> bool:
        return form is not None and form.json_schema is not None

    @classmethod
    def recognises(cls, answers: Sequence[str]) -> bool:
        structured = 0
        for answer in answers:
            with suppress(BadRecord):
                structured += isinstance(parse_json(answer), dict | list)
        return structured >= MIN_SHARE_TO_GUESS * len(answers)

    @classmethod
    def from_data(cls, prompts: Prompts, config: AnswersConfig) -> tuple[Self, list[str]]:
        """Take the schema from the config or infer it, with the data's key order and spacing."""
        schema = parse_schema(config.schema) if config.schema else {}
        validator = SchemaValidator(with_sets_as_lists(schema))

        def valid_answers() -> Iterator[tuple[Question, Any]]:
            for question in task_questions(prompts, split_to_learn_from(prompts)):
                with suppress(BadRecord):
                    yield question, validator.parse_answer(question.answer.content)

        seen = SchemaBuilder()
        # The usual spacing starts with half a vote, so that it wins a tie.
        spacings = Counter(SEPARATOR_STYLES[:1])
        for question, value in valid_answers():
            spacings.update(matching_separators(question.answer.content.strip(), value) * 2)
            seen.add(value, question.bare_text.casefold())
        if not config.schema:
            if not seen.types:
                raise UserError(
                    "answers.type is json, but the data has no JSON answers. Check prompt.output, "
                    "or give answers.schema."
                )
            schema = seen.schema()
        reorder_schema(schema, (value for _, value in valid_answers()))
        return cls(AnswerForm(json_schema=schema, separators=spacings.most_common(1)[0][0])), []

    @classmethod
    def from_config(cls, config: AnswersConfig, output_pattern: str | None) -> Self | None:
        return cls(AnswerForm(json_schema=parse_schema(config.schema))) if config.schema else None

    def without_inferred_rules(self, config: AnswersConfig) -> Self:
        return self if config.schema else type(self)(AnswerForm(json_schema={}))

    def normalize(self, text: str) -> str:
        try:
            value = parse_json(text)
        except BadRecord:
            return text
        self._sets.sort(value)
        sort_keys_by_schema(value, self.schema)
        try:
            return self._writer.write(value)
        except BadRecord:  # It breaks the schema, which is for `validate` to report.
            return format_json(value, self.form.separators)

    def validate(self, answer: Message) -> None:
        super().validate(answer)
        # A set's repeated item is dropped, and is no fault.
        text = self.normalize(answer.content) if self._sets.exist else answer.content
        value = self._validator.parse_answer(text)
        sort_keys_by_schema(value, self.schema)
        self._writer.write(value)

    def normalizing_notes(self, rewritten: int, invalid: Mapping[str, list[str]]) -> list[str]:
        notes = []
        if rewritten:
            sets = " A set's items were sorted, each once." if self._sets.exist else ""
            notes.append(
                f"{rewritten:,} training answers were rewritten on one line, in the commonest "
                "order of keys and spacing, and with numbers spelt as decoding allows, because "
                f"that is how the model must write them.{sets}"
            )
        return notes + [
            f"The model cannot give {len(problems):,} right answers of the {split} split "
            f"(first: {problems[0]})"
            for split, problems in invalid.items()
        ]

    @cached_property
    def instruction(self) -> str:
        schema = json.dumps(self.schema, ensure_ascii=False)
        return f"Answer with JSON alone, which follows this schema:\n{schema}"

    def decoder(self, encoder: Encoder) -> JsonDecoder:
        return JsonDecoder(self.form, encoder)

    def check_decodable(self, prompts: Prompts, encoder: Encoder) -> list[str]:
        decoder = self.decoder(encoder)
        tried = list(islice(askable_questions(prompts, "train"), ANSWERS_TRIED_IN_DECODING))
        refused = [question for question in tried if not decoder.can_write(question)]
        if not refused:
            return []
        problem = (
            f"Decoding cannot write {len(refused)} of the first {len(tried)} training answers in "
            f"the tokens that they are trained in (first: {refused[0].conversation.origin})."
        )
        if len(refused) > MAX_UNDECODABLE_SHARE * len(tried):
            raise UserError(
                f"{problem} The tokenizer changes their text, or reads a part of it as a special "
                "token. Choose another base_model.id, or set answers.type: text."
            )
        return [problem]

    def request_fields(self) -> dict[str, Any]:
        return _response_format(with_sets_as_lists(self.schema))

    def served_request_fields(self, answer_prefix: str = "") -> dict[str, Any]:
        return _response_format(served_schema(self.schema).schema)

    def is_right(self, answer: str, reference: str) -> bool:
        return is_same_json(self._value_of(answer), self._value_of(reference))

    def fit_calibration(self, replies: Sequence[Reply], references: Sequence[str]) -> Calibration:
        """Fit the finished answers. A truncated one is wrong, however probable its tokens are."""
        finished = [index for index, reply in enumerate(replies) if reply.ending == "stop"]
        if not finished:
            return super().fit_calibration(replies, references)
        rows = len(replies)
        replies = [replies[index] for index in finished]
        references = [references[index] for index in finished]
        answers = [self._value_of(reply.text) for reply in replies]
        wanted = list(map(self._value_of, references))
        fields, other_fields = fit_fields(replies, answers, wanted, self.schema)
        evidence = [
            whole_evidence(reply, field_confidence(reply, fields, other_fields))
            for reply in replies
        ]
        is_right = list(map(is_same_json, answers, wanted))
        scaling = fit_scaling(np.array(evidence), np.array(is_right))
        return Calibration(**dict(scaling), rows=rows, fields=fields, other_fields=other_fields)

    def with_confidence(self, reply: Reply, calibration: Calibration | None) -> Reply:
        if reply.logprob is None:
            return reply
        if reply.ending != "stop":
            zeros = dict.fromkeys(reply.field_logprobs, 0.0)
            return replace(reply, confidence=0.0, field_confidence=zeros)
        if calibration is None:
            fields = field_confidence(reply, {}, None)
            return replace(reply, confidence=math.exp(reply.logprob), field_confidence=fields)
        fields = field_confidence(reply, calibration.fields, calibration.other_fields)
        confidence = float(calibration.confidence(whole_evidence(reply, fields)))
        # The whole answer cannot be likelier to be right than one of its fields.
        confidence = min([confidence, *fields.values()])
        return replace(reply, confidence=confidence, field_confidence=fields)

    def export_files(self, calibration: Calibration | None) -> dict[str, Any]:
        return {"schema.json": self.schema}

    @classmethod
    def report_section(
        cls, answers: Sequence[ScoredAnswer], calibration: Calibration | None
    ) -> dict[str, Any]:
        return {"documents": json_report(answers, calibration)}

    def _value_of(self, text: str) -> Any:
        value = read_json(text)
        self._sets.sort(value)
        return value

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.schema)

    @cached_property
    def _writer(self) -> AnswerWriter:
        return AnswerWriter(self.schema, self.form.separators)


def _response_format(schema: Schema) -> dict[str, Any]:
    named_schema = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named_schema}}
