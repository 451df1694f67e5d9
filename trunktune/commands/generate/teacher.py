"""Label a file with a rival (`generate --by`), so that the output can be trained on as it is."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

from trunktune.answers.answer_type import AnswerType
from trunktune.answers.decoding import Reply
from trunktune.commands.generate.answerer import Answer, Answerer, with_cells
from trunktune.commands.generate.teacher_answer_type import teacher_answer_type
from trunktune.config import Config, PatternConfig
from trunktune.contenders.completer import Completer
from trunktune.contenders.response_cache import hash_json
from trunktune.contenders.rivals import RivalContext, rival_for
from trunktune.contenders.training_examples import TrainingExamples
from trunktune.data.cells import as_text, find_column, is_blank, parse_structure
from trunktune.data.conversation import Row
from trunktune.data.fields import Fields
from trunktune.data.formats import FORMATS
from trunktune.data.formats.messages import Messages
from trunktune.data.patterns import (
    columns_of,
    is_json_object,
    literal_text,
    parse_cells,
    scored_part,
)
from trunktune.data.questions import Item, Question
from trunktune.data.tool_calls import Call, append_hermes_calls, split_hermes_calls
from trunktune.errors import UserError
from trunktune.flow.config_file import check_source
from trunktune.flow.derived import table_columns
from trunktune.flow.prepare import read_prompts

MIN_TOKEN_LIMIT = 512


class Teacher(Answerer):
    """The config's rival of this name, which writes each answer where the data format expects it.

    The data is first read when a question comes, by when half an output has been put aside.
    """

    fills_gaps = True

    def __init__(self, name: str, config: Config, cache_folder: str) -> None:
        self._name = name
        self._config = config
        self._cache_folder = cache_folder
        self._writes_label_sets = config.answers.type == "multilabel"
        self.pattern = config.prompt.input
        self.redact = config.data.redact
        self.output_pattern = scored_part(config.prompt.output)
        self.fields = Fields(config.data.columns, table_columns(config))
        # A truncated answer is useless, and the teacher's tokens are not the student's.
        self.token_limit = max(config.evaluation.max_new_tokens or 0, MIN_TOKEN_LIMIT)
        sections = config.evaluation.rivals[name], config.prompt, config.base_model, config.answers
        settings = [section.model_dump_json() for section in sections]
        self.identity = hash_json([self.token_limit, *settings, *sorted(self.redact)])
        if self.pattern and not columns_of(self.output_pattern):
            raise UserError("--by fills the column that prompt.output names. Name one there.")
        if self._writes_label_sets and len(columns_of(self.output_pattern)) > 1:
            raise UserError(
                "--by writes a set of labels into one column. Name only one in prompt.output."
            )

    @cached_property
    def answer_type(self) -> AnswerType:
        return teacher_answer_type(self._config)

    @cached_property
    def completer(self) -> Completer:
        config = self._config
        context = RivalContext(
            answer_type=self.answer_type,
            patterns=config.prompt.only(PatternConfig),
            load_examples=cache(partial(_training_examples, config)),
            base_model=config.base_model,
            template=config.rivals_template,
            cache_folder=self._cache_folder,
        )
        return rival_for(self._name, config.evaluation.rivals[self._name]).completer(context)

    def is_answered(self, question: Question) -> bool:
        if self._chat_column(question):
            return not question.answer.is_empty
        cells = [question.record.get(name) for name in self._answer_columns(question)]
        return any(map(_is_filled, cells)) or (self._writes_label_sets and [] in cells)

    def blank_cells(self, question: Question) -> Row:
        return dict.fromkeys(self._answer_columns(question), "")

    def expect(self, questions: int) -> None:
        self.completer.expect(questions)

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        asked = [index for index, question in enumerate(questions) if not question.is_blank(True)]
        items = [Item("", "", [questions[index]]) for index in asked]
        replies = self.completer.complete(items, self.token_limit) if items else []
        by_index = dict(zip(asked, replies, strict=True))
        answers = [
            self._parse_reply(by_index.get(index), self.blank_cells(question))
            for index, question in enumerate(questions)
        ]
        if not self._writes_label_sets:
            return answers
        warning = " (fill or remove them, as training reads an empty cell as no labels)"
        return [replace(each, fault=each.fault and each.fault + warning) for each in answers]

    def output_row(self, question: Question, cells: Row) -> Row:
        record = question.record
        if not cells:
            return record
        chat_column = self._chat_column(question)
        if chat_column is None:
            # The answer takes the column's place, and a label that was there moves to a new one.
            old_labels = {name: record[name] for name in cells if _is_filled(record.get(name))}
            renamed = with_cells(record, old_labels)
            return record | cells | {name: renamed[name] for name in renamed if name not in record}
        messages = parse_structure(record[chat_column], chat_column)
        if not question.answer.is_empty:
            raise UserError(
                f"{question.conversation.origin} already ends with an answer. --by labels only "
                "chats that end with a user's message."
            )
        text, calls = cells[chat_column], list[Call]()
        if question.conversation.tools:
            text, calls = split_hermes_calls(text)
        answer = _assistant_message(text.strip() if calls else text, messages[-1], calls)
        if messages[-1] == _assistant_message("", like=messages[-1]):  # An attempt left it empty.
            messages = messages[:-1]
        return record | {chat_column: [*messages, answer]}

    def _parse_reply(self, reply: Reply | None, blank: Row) -> Answer:
        if reply is None:
            return Answer(blank, "have no question, and so no label")
        if reply.ending == "token_limit":
            return Answer(blank, "are left empty, as the answer was truncated at its token limit")
        if reply.ending != "stop":
            return Answer(blank, "are left empty, as no answer came", not reply.is_retryable)
        if not self.answer_type.can_be_trained(reply.text):
            return Answer(blank, "are left empty, as the answer is none of the labels")
        if reply.has_malformed_call:
            return Answer(blank, "are left empty, as the answer has a malformed tool call")
        if reply.calls:  # `output_row` reads them in Hermes form, whatever the teacher's notation.
            text = append_hermes_calls(reply.content, map(as_text, reply.calls))
            reply = replace(reply, text=text)
        pattern = self.output_pattern
        if self._writes_label_sets and pattern:
            return Answer(dict.fromkeys(blank, self.answer_type.output_value(reply.text)))
        is_json = is_json_object(reply.text) and literal_text(pattern).lstrip().startswith("{")
        if pattern:
            readings = parse_cells(reply.text, pattern)
            if is_json and not readings:  # The teacher may space its JSON in another way.
                respaced = json.dumps(json.loads(reply.text), ensure_ascii=False)
                readings = parse_cells(respaced, pattern)
            if readings:
                values = [readings[0][name] for name in columns_of(pattern)]
                return Answer(dict(zip(blank, values, strict=True)))
        if len(blank) > 1 or is_json:
            return Answer(blank, "are left empty, as the answer does not match prompt.output")
        return Answer(dict.fromkeys(blank, reply.text))

    def _answer_columns(self, question: Question) -> list[str]:
        record = question.record
        if chat_column := self._chat_column(question):
            return [chat_column]
        if self.output_pattern:
            return [find_column(name, record) or name for name in columns_of(self.output_pattern)]
        names = ["output", "completion"]
        # A record with an `input` gets no `completion`, because that format would not read it.
        if find_column("prompt", record) and not self.fields.column("input", record):
            names.reverse()
        return [self._first_column(names, record) or self.fields.columns.get(names[0], names[0])]

    def _chat_column(self, question: Question) -> str | None:
        """Return the column with the record's messages, or None if it is not a chat."""
        if question.conversation.is_from_table:
            return None
        names = [format.needs[0] for format in FORMATS.values() if isinstance(format, Messages)]
        return self._first_column(names, question.record)

    def _first_column(self, names: Sequence[str], record: Row) -> str | None:
        return next(filter(None, (self.fields.column(name, record) for name in names)), None)


class _TeachersExamples(TrainingExamples):
    """A teacher is not validated, so the few labels that there are may all be shown to it.

    Only the test split stays out, as its answers would reach the student through the new labels.
    """

    def _load_training(self) -> list[Question]:
        questions = [*self.load_split("train"), *self.load_split("validation")]
        if not questions:
            raise UserError(
                "The teacher's `shots` need labelled records outside the test split, since a "
                "student that learns from test answers gets too good a score. Move some records to "
                "a file named validation.csv or to data.corrections, or remove `shots`."
            )
        return questions


def _training_examples(config: Config) -> TrainingExamples:
    check_source(config.data)
    _, prompts = read_prompts(config)
    return _TeachersExamples(prompts, prompts)


def _is_filled(cell: Any) -> bool:
    return not is_blank(cell.strip() if isinstance(cell, str) else cell)


def _assistant_message(text: str, like: Row, calls: Sequence[Call] = ()) -> Row:
    """Write the message in the style of another one: Gemini's, ShareGPT's or OpenAI's."""
    if "parts" in like:
        parts: list[Row] = [{"text": text}] if text or not calls else []
        for call in calls:
            parts.append({"functionCall": {"name": call["name"], "args": call["arguments"]}})
        return {"role": "model", "parts": parts}
    message: Row = {"role": "assistant", "content": text}
    if "from" in like:
        message = {"from": "gpt", "value": text}
    if calls:
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    return message
