"""`answers.type: label`: every answer is one of a list of labels, and has a confidence."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from trunktune.answers.answer_type import (
    AnswerType,
    ScoredAnswer,
    split_to_learn_from,
    task_questions,
)
from trunktune.answers.label_decoder import LabelDecoder
from trunktune.answers.label_report import label_report
from trunktune.config import SPLITS, AnswersConfig
from trunktune.config.training_sections import MAX_LABELS
from trunktune.data.answer_form import AnswerForm
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Message
from trunktune.data.patterns import fill_pattern, only_column, parse_cells
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError, suggestion
from trunktune.models.calibration import Calibration
from trunktune.prompts.encoding import Encoder

MIN_RECORDS_TO_LEARN = 5
MAX_LABELS_IN_A_NOTE = 12
# Answers are guessed to be labels only if they are short, few, and repeated.
MAX_GUESSED_LENGTH = 100
MAX_GUESSED_LABELS = 2000
MIN_RECORDS_PER_GUESSED_LABEL = 3
_ZERO_FRACTION = re.compile(r"(?<![\w.])(\d+)\.0+(?!\w|\.\d)")


def without_zero_fractions(text: str) -> str:
    """Write `1.0` as `1`. One blank cell makes pandas save a column's whole numbers as floats."""
    return _ZERO_FRACTION.sub(r"\1", text)


def label_key(text: str) -> str:
    """Return what the spellings of one label share, whatever their case and spacing."""
    folded = unicodedata.normalize("NFC", text.casefold())
    return without_zero_fractions(" ".join(folded.split()))


def root_rule(answer_prefix: str, answer: str) -> str:
    """Return the root of a llama.cpp grammar, in which the expression `answer` is the answer."""
    # The prefix is required, because the server hides an answer inside open reasoning.
    prefix = json.dumps(answer_prefix, ensure_ascii=False) if answer_prefix.strip() else ""
    return rf'root ::= {prefix} (" " | "\n")? {answer} "\n"?'


class LabelAnswers(AnswerType):
    name = "label"
    default_metrics = ("accuracy", "macro_f1")
    has_confidence = True
    constraint_in_card = "the labels in `labels.json`"
    request_in_card = (
        "Its `grammar` constrains llama-server to the labels. Ollama takes no grammar, and "
        "leaves the model free."
    )
    form: AnswerForm

    @classmethod
    def owns(cls, form: AnswerForm | None) -> bool:
        return form is not None and form.json_schema is None and form.label_separator is None

    @classmethod
    def recognises(cls, answers: Sequence[str]) -> bool:
        labels = set(map(label_key, answers))
        most_labels = min(len(answers) / MIN_RECORDS_PER_GUESSED_LABEL, MAX_GUESSED_LABELS)
        return 1 < len(labels) <= most_labels and max(map(len, labels)) <= MAX_GUESSED_LENGTH

    @classmethod
    def from_data(cls, prompts: Prompts, config: AnswersConfig) -> tuple[Self, list[str]]:
        counts_by_split: dict[str, Counter[str]] = {
            split: Counter(question.answer.content for question in task_questions(prompts, split))
            for split in SPLITS
        }
        given = _given_labels(config, prompts.manifest.patterns.output)
        return cls.from_counts(counts_by_split, split_to_learn_from(prompts), given)

    @classmethod
    def from_counts(
        cls, counts_by_split: Mapping[str, Counter[str]], split: str, given: Sequence[str]
    ) -> tuple[Self, list[str]]:
        """Take the `given` labels, or else those that `split` has. Also return notes."""
        counts = counts_by_split[split]
        if given:
            labels = sorted(dict.fromkeys(given), key=lambda label: -counts[label])
        else:
            labels = _commonest_spellings(counts)
        if not labels:
            raise UserError(
                "answers.type is label, but the data has no answers. Check prompt.output, or give "
                "answers.labels."
            )
        answer_type = cls(AnswerForm(labels=labels))
        return answer_type, list(answer_type._notes(counts_by_split, are_listed=bool(given)))

    @classmethod
    def from_config(cls, config: AnswersConfig, output_pattern: str | None) -> Self | None:
        labels = _given_labels(config, output_pattern)
        return cls(AnswerForm(labels=labels)) if labels else None

    def without_inferred_rules(self, config: AnswersConfig) -> Self:
        return self if config.labels else type(self)(AnswerForm())

    def label_for(self, text: str) -> str | None:
        """Return the label that the text is a spelling of, if there is one."""
        return self._spellings.get(text.strip()) or self._spellings.get(label_key(text))

    def normalize(self, text: str) -> str:
        return self.label_for(text) or text

    def validate(self, answer: Message) -> None:
        super().validate(answer)
        if self.form.labels and not self.label_for(answer.content):
            hint = suggestion(answer.content, self.form.labels)
            raise BadRecord(f"{answer.content!r:.80} is not among answers.labels. {hint:.200}")

    def can_be_trained(self, text: str) -> bool:
        return self._spellings.get(text) == text

    @cached_property
    def instruction(self) -> str:
        listing = "\n".join(sorted(self.form.labels))
        return f"Answer with exactly one of these labels, and nothing else:\n{listing}"

    def decoder(self, encoder: Encoder) -> LabelDecoder:
        return LabelDecoder(self.form, encoder)

    def served_request_fields(self, answer_prefix: str = "") -> dict[str, Any]:
        """Use a llama.cpp grammar, because a `response_format` would put the label in quotes."""
        choices = " | ".join(json.dumps(label, ensure_ascii=False) for label in self.form.labels)
        return {"grammar": root_rule(answer_prefix, f"({choices})")}

    def export_files(self, calibration: Calibration | None) -> dict[str, Any]:
        fitted = calibration.model_dump() if calibration else None
        return {"labels.json": {"labels": self.form.labels, "calibration": fitted}}

    @classmethod
    def report_section(
        cls, answers: Sequence[ScoredAnswer], calibration: Calibration | None
    ) -> dict[str, Any]:
        return {"labels": label_report(answers, calibration)}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Map keys and exact spellings to labels. Of two labels with one key, the commoner wins."""
        by_key = {label_key(label): label for label in reversed(self.form.labels)}
        return by_key | {label: label for label in self.form.labels}

    def _notes(self, counts: Mapping[str, Counter[str]], are_listed: bool) -> Iterator[str]:
        """Yield what the user should know before training. `counts` has each split's answers.

        If the labels `are_listed` in the config, any other answer is a bad record instead.
        """
        if merged := self._merged_spellings(sum(counts.values(), Counter[str]())):
            yield f"These spellings count as one label: {_listed(merged, '; ')}."
        for split in ("validation", "test"):
            unknown = [
                f"{text!r:.60} ({count:,})"
                for text, count in counts[split].most_common()
                if not self.label_for(text)
            ]
            if unknown and not are_listed:
                yield (
                    f"The {split} split has labels that the model cannot give, so it will get "
                    f"those records wrong: {_listed(unknown)}. Add training records for them."
                )
        trained = Counter[str]()
        for text, count in counts["train"].items():
            trained[self.normalize(text)] += count
        rare = [label for label in self.form.labels if trained[label] < MIN_RECORDS_TO_LEARN]
        if rare and trained:
            rare.sort(key=lambda label: trained[label])
            listing = _listed([f"{label!r:.60} ({trained[label]})" for label in rare])
            yield (
                f"Labels with fewer than {MIN_RECORDS_TO_LEARN} training records are hard to "
                f"learn: {listing}."
            )

    def _merged_spellings(self, counts: Counter[str]) -> list[str]:
        """Describe each label that the data also spells in another way."""
        spellings: dict[str, list[str]] = defaultdict(list)
        for text, _ in counts.most_common():
            if label := self.label_for(text):
                spellings[label].append(text)
        return [
            " and ".join(f"{text!r} ({counts[text]:,})" for text in texts) + f" as {label!r}"
            for label, texts in spellings.items()
            if texts != [label]
        ]


def _commonest_spellings(counts: Counter[str]) -> list[str]:
    """Return one spelling for each label, with the commonest label first."""
    spellings: dict[str, str] = {}
    for text, _ in counts.most_common():
        spellings.setdefault(label_key(text), text.strip())
    if len(spellings) > MAX_LABELS:
        raise UserError(
            f"The data has {len(spellings):,} different labels, and the limit is {MAX_LABELS:,}. "
            "Check prompt.output, or set answers.type: text."
        )
    return list(spellings.values())


def _given_labels(config: AnswersConfig, output_pattern: str | None) -> list[str]:
    """Return `answers.labels` as the model writes them: inside the text of `prompt.output`."""
    labels = [label.strip() for label in config.labels or ()]
    column = only_column(output_pattern)
    if not output_pattern or column is None:
        return labels
    return [
        label
        if parse_cells(label, output_pattern)
        else fill_pattern(output_pattern, {column: label}, "assistant").content.strip()
        for label in labels
    ]


def _listed(texts: Sequence[str], separator: str = ", ") -> str:
    listing = separator.join(texts[:MAX_LABELS_IN_A_NOTE])
    if len(texts) > MAX_LABELS_IN_A_NOTE:
        listing += f" and {len(texts) - MAX_LABELS_IN_A_NOTE:,} more"
    return listing
