"""Find the labels that the newest records have gained or lost, compared with the training data."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from trunktune.answers import answer_type_for
from trunktune.answers.answer_type import AnswerType, task_questions
from trunktune.answers.label import label_key
from trunktune.artifacts import Stored
from trunktune.data.cells import as_list
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question

MAX_CHANCE_OF_ABSENCE = 0.05
"""In about this share of runs, some label is called vanished although nothing has changed."""


class LabelChange(Stored):
    """`records` counts a new label in the test split, and a vanished one in the training split.

    `day` is the first on which a new label occurs there, or the last for a vanished one.
    """

    label: str
    records: int
    day: str | None


class LabelDrift(Stored):
    new: list[LabelChange]
    vanished: list[LabelChange]


@dataclass
class _Occurrences:
    label: str
    records: int = 0
    days: set[date] = field(default_factory=set)


def label_drift(tested: Prompts, trained: Prompts) -> LabelDrift | None:
    """Compare the test split with the training split. Only labels with times have a result."""
    today = tested.manifest
    has_same_answers = today.patterns.output == trained.manifest.patterns.output
    if not (today.has_times and today.form and today.form.labels and has_same_answers):
        return None
    answer_type = answer_type_for(today.form)
    old, old_count = _occurrences(task_questions(trained, "train"), answer_type)
    new, new_count = _occurrences(task_questions(tested, "test"), answer_type)
    if not old_count:
        return None

    def has_vanished(label: _Occurrences) -> bool:
        chance_of_absence = (1 - label.records / old_count) ** new_count
        return chance_of_absence < MAX_CHANCE_OF_ABSENCE / len(old)

    gained = [each for key, each in new.items() if key not in old]
    lost = [each for key, each in old.items() if key not in new and has_vanished(each)]
    return LabelDrift(
        new=[_change(each, min(each.days, default=None)) for each in gained],
        vanished=[_change(each, max(each.days, default=None)) for each in lost],
    )


def _change(label: _Occurrences, day: date | None) -> LabelChange:
    return LabelChange(
        label=label.label, records=label.records, day=day.isoformat() if day else None
    )


def _occurrences(
    questions: Iterable[Question], answer_type: AnswerType
) -> tuple[dict[str, _Occurrences], int]:
    """Return where each label occurs, the commonest first, and the number of questions."""
    found: dict[str, _Occurrences] = {}
    count = 0
    for question in questions:
        count += 1
        for label in as_list(answer_type.output_value(question.reference)):
            occurrences = found.setdefault(label_key(label), _Occurrences(label))
            occurrences.records += 1
            if time := question.conversation.time:
                occurrences.days.add(time.date())
    return dict(sorted(found.items(), key=lambda entry: -entry[1].records)), count
