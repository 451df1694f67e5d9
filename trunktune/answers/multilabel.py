"""`answers.type: multilabel`: every answer is a set of labels, which may be empty.

However the data writes a set, a model writes it as a JSON list, with the commonest label first.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from trunktune.answers.answer_type import AnswerType, ScoredAnswer, split_to_learn_from
from trunktune.answers.json import JsonAnswers
from trunktune.answers.label import LabelAnswers, label_key, root_rule
from trunktune.answers.label_report import multilabel_report
from trunktune.answers.label_sets import (
    DEFAULT_SEPARATOR,
    MISSING_VALUE_WORDS,
    USUAL_SEPARATORS,
    collection_in,
    format_labels,
    labels_of,
    split_labels,
)
from trunktune.answers.multilabel_decoder import MultilabelDecoder
from trunktune.answers.multilabel_guessing import guess_separator, has_balanced_brackets
from trunktune.config import SPLITS, AnswersConfig
from trunktune.data.answer_form import AnswerForm
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Message
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question, final_questions
from trunktune.errors import UserError
from trunktune.models.calibration import Calibration
from trunktune.prompts.encoding import Encoder

CONSTANT_SET_SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32)


class MultilabelAnswers(AnswerType):
    name = "multilabel"
    default_metrics = ("micro_f1", "macro_f1", "exact_match")
    has_confidence = True
    blank_is_an_answer = True
    constraint_in_card = "a JSON list of the labels in `labels.json`"
    request_in_card = (
        "Its `grammar` constrains llama-server to a JSON list of the labels. Read that list as a "
        "set, as the evaluation did, because it may repeat a label. Ollama takes no "
        "grammar, and leaves the model free."
    )
    form: AnswerForm

    @classmethod
    def owns(cls, form: AnswerForm | None) -> bool:
        return form is not None and form.label_separator is not None

    @classmethod
    def recognises(cls, answers: Sequence[str]) -> bool:
        return guess_separator(answers) is not None

    @classmethod
    def guessed_config(cls, questions: Iterable[Question]) -> AnswersConfig:
        answers = [question.reference for question in questions if not question.answer.is_empty]
        are_lists = all(collection_in(answer) is not None for answer in answers)
        return AnswersConfig(
            type="multilabel", separator=None if are_lists else guess_separator(answers)
        )

    @classmethod
    def from_data(cls, prompts: Prompts, config: AnswersConfig) -> tuple[Self, list[str]]:
        separator = config.separator or DEFAULT_SEPARATOR
        given = cls(AnswerForm(labels=_given_labels(config), label_separator=separator))
        sets: dict[str, list[list[str]]] = {
            split: list(_label_sets(prompts, split, given)) for split in SPLITS
        }
        counts: dict[str, Counter[str]] = {
            split: Counter(label for labels in sets[split] for label in labels) for split in SPLITS
        }
        split = split_to_learn_from(prompts)
        if not counts[split] and not config.labels:
            raise UserError(
                "answers.type is multilabel, but no answer has a label. Check prompt.output, or "
                "give answers.labels."
            )
        single, notes = LabelAnswers.from_counts(counts, split, given.form.labels)
        if empty := sets[split].count([]):
            notes.append(
                f"{empty:,} of {len(sets[split]):,} answers of the {split} split are empty, which "
                "means that no label applies. Remove any record that has just not been labelled."
            )
        notes += _other_separator_notes(single, separator)
        if not config.labels:
            notes += _doubtful_label_notes(single.form.labels)
        largest = max(map(len, sets[split]), default=0) or len(single.form.labels)
        form = AnswerForm(
            labels=single.form.labels, label_separator=separator, max_labels=2 * largest
        )
        return cls(form), notes

    @classmethod
    def from_config(cls, config: AnswersConfig, output_pattern: str | None) -> Self | None:
        separator = config.separator or DEFAULT_SEPARATOR
        labels = _given_labels(config)
        return cls(AnswerForm(labels=labels, label_separator=separator)) if labels else None

    def without_inferred_rules(self, config: AnswersConfig) -> Self:
        return self if config.labels else type(self)(self.form.model_copy(update={"labels": []}))

    @cached_property
    def single(self) -> LabelAnswers:
        """The type of one of its labels, which knows their spellings."""
        return LabelAnswers(AnswerForm(labels=self.form.labels))

    def split(self, text: str) -> list[str]:
        """Return the labels as the text spells them. Raise `BadRecord` for a broken list."""
        pieces = split_labels(text, self._separator)
        if not self._pieces_of_labels or collection_in(text) is not None:
            return pieces
        labels = []
        while pieces:
            count, label = self._label_at_start(pieces)
            labels.append(label)
            del pieces[:count]
        return labels

    def write(self, labels: Iterable[str]) -> str:
        """Return a set in the trained spelling and order. Unknown labels come last."""
        known = set()
        unknown: dict[str, str] = {}
        for text in labels:
            if label := self.single.label_for(text):
                known.add(label)
            else:
                unknown.setdefault(label_key(text), text)
        in_order = sorted(known, key=self._ranks.__getitem__)
        return format_labels([*in_order, *sorted(unknown.values())])

    def normalize(self, text: str) -> str:
        try:
            return self.write(self.split(text))
        except BadRecord:
            return text

    def validate(self, answer: Message) -> None:
        super().validate(answer)
        for label in self.split(answer.content):
            self.single.validate(Message("assistant", label))

    def can_be_trained(self, text: str) -> bool:
        try:
            return all(map(self.single.label_for, self.split(text)))
        except BadRecord:
            return False

    def output_value(self, text: str) -> list[str]:
        return labels_of(self.normalize(text))

    def constant_answers(self) -> list[str]:
        """The commonest labels together often score better than any set that the data has."""
        labels = self.form.labels
        return [format_labels(labels[:size]) for size in (*CONSTANT_SET_SIZES, len(labels))]

    @cached_property
    def instruction(self) -> str:
        listing = "\n".join(sorted(self.form.labels))
        return (
            "Answer with a JSON list of all of these labels that apply, and nothing else. If none "
            f"applies, answer [].\n{listing}"
        )

    @property
    def list_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "string", "enum": sorted(self.form.labels)}}

    def decoder(self, encoder: Encoder) -> MultilabelDecoder:
        return MultilabelDecoder(self._list_form, encoder, self.write)

    def check_decodable(self, prompts: Prompts, encoder: Encoder) -> list[str]:
        return JsonAnswers(self._list_form).check_decodable(prompts, encoder)

    def served_request_fields(self, answer_prefix: str = "") -> dict[str, Any]:
        """Use a llama.cpp grammar, because a `response_format` would allow any spacing."""
        strings = (json.dumps(label, ensure_ascii=False) for label in self.form.labels)
        choices = " | ".join(json.dumps(string, ensure_ascii=False) for string in strings)
        repeats = f"{{0,{self.form.max_labels - 1}}}" if self.form.max_labels else "*"
        root = root_rule(answer_prefix, f'"[" (label (", " label){repeats})? "]"')
        return {"grammar": f"{root}\nlabel ::= {choices}"}

    def export_files(self, calibration: Calibration | None) -> dict[str, Any]:
        fields = self.single.export_files(calibration)["labels.json"]
        return {"labels.json": {"multilabel": True} | fields}

    @classmethod
    def report_section(
        cls, answers: Sequence[ScoredAnswer], calibration: Calibration | None
    ) -> dict[str, Any]:
        return {"labels": multilabel_report(answers, calibration)}

    @property
    def _separator(self) -> str:
        return self.form.label_separator or DEFAULT_SEPARATOR

    @cached_property
    def _pieces_of_labels(self) -> list[tuple[list[str], str]]:
        """The labels that the separator would cut up, after their pieces. The longest is first.

        Where every piece is a label too, separated text stands for those.
        """
        found = []
        for label in self.form.labels:
            keys = list(filter(None, map(label_key, label.split(self._separator))))
            if len(keys) > 1 and not all(map(self.single.label_for, keys)):
                found.append((keys, label))
        return sorted(found, key=lambda entry: -len(entry[0]))

    def _label_at_start(self, pieces: Sequence[str]) -> tuple[int, str]:
        """Return how many pieces of separated text make its first label, and that label."""
        for keys, label in self._pieces_of_labels:
            if list(map(label_key, pieces[: len(keys)])) == keys:
                return len(keys), label
        return 1, pieces[0]

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {label: rank for rank, label in enumerate(self.form.labels)}

    @property
    def _list_form(self) -> AnswerForm:
        spaces = self.form.spaces_after_prompts
        limit = {"maxItems": self.form.max_labels} if self.form.max_labels else {}
        return AnswerForm(json_schema=self.list_schema | limit, spaces_after_prompts=spaces)


def _given_labels(config: AnswersConfig) -> list[str]:
    return list(dict.fromkeys(label.strip() for label in config.labels or ()))


def _label_sets(prompts: Prompts, split: str, reader: MultilabelAnswers) -> Iterator[list[str]]:
    """Yield the labels of each answer. A broken list is left for `validate` to report."""
    for conversation in prompts.main_conversations(split):
        for question in final_questions(conversation):
            if question.has_answer_field(prompts.manifest.needs_answers):
                with suppress(BadRecord):
                    yield list(dict.fromkeys(reader.split(question.reference)))


def _other_separator_notes(single: LabelAnswers, separator: str) -> Iterator[str]:
    """Name a label that consists of other labels, as it does if the separator is the wrong one."""
    for other in USUAL_SEPARATORS:
        joined = [
            label
            for label in single.form.labels
            if other in label and any(map(single.label_for, label.split(other)))
        ]
        if joined and other != separator:
            yield (
                f"{len(joined):,} labels, such as {joined[0]!r:.60}, look like several. If they "
                f"are, set answers.separator: {json.dumps(other)}."
            )


def _doubtful_label_notes(labels: Sequence[str]) -> Iterator[str]:
    """Name the labels that are more likely to come from how the cells were saved."""
    for label in labels:
        if label.casefold() in MISSING_VALUE_WORDS:
            yield (
                f"{label!r} is read as a label, and is trained and scored as one. If it means that "
                "no label applies, empty those cells."
            )
    if pieces := [label for label in labels if not has_balanced_brackets(label)]:
        yield (
            f"{len(pieces):,} labels, such as {pieces[0]!r:.60}, look like a part of one that has "
            "the separator in it. If they are, list the whole labels in answers.labels."
        )
