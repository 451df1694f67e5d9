"""Score labels by what they mean, whatever their spelling and however often a question repeats."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import multimode

from trunktune.answers import answer_type_for
from trunktune.answers.decoding import Reply
from trunktune.answers.label import (
    MAX_GUESSED_LENGTH,
    LabelAnswers,
    label_key,
    without_zero_fractions,
)
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import Item, Question

MIN_ITEMS_PER_LABEL = 2
MAX_TRAINING_ANSWERS_READ = 10_000
MIN_REPEATED_SHARE = 0.2
MAX_UNKNOWN_SHARE = 0.5
UNKNOWN_LABELS_NAMED = 3
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


class Labelling:
    """Reads the references of some items, and every contender's answers to them, in one way.

    Without a form the answers are free text, but references that repeat are labels all the same.
    A small test split has few repeats of many labels, so those in `training` count too.
    """

    def __init__(
        self, form: AnswerForm | None, items: Sequence[Item], training: Iterable[Question]
    ) -> None:
        self.form = form
        self._answer_type = answer_type_for(form)
        self._is_declared = bool(form and form.labels)
        self.are_labels = self._is_declared
        questions = [question for item in items for question in item.answered]
        if form or any(each.is_raw_text or each.answer.tool_calls for each in questions):
            return
        references = [question.reference for question in questions]
        # Case may matter in free text, so only the spellings of a number are merged here.
        spellings: dict[str, str] = {}
        for text, _ in Counter(references).most_common():
            spellings.setdefault(without_zero_fractions(text), text)
        repeat = MIN_ITEMS_PER_LABEL * len(spellings) <= sum(bool(each.answered) for each in items)
        repeat_as_labels = repeat and LabelAnswers.recognises(references)
        self.are_labels = repeat_as_labels or _are_training_labels(references, training)
        if repeat or self.are_labels or all(map(_NUMBER.fullmatch, spellings)):
            self._answer_type = LabelAnswers(AnswerForm(labels=list(spellings.values())))

    def normalize(self, text: str) -> str:
        """Return an answer in the spelling and spacing of the references."""
        return self._answer_type.normalize(text)

    def references(self, texts: Sequence[str]) -> list[str]:
        """Return the right answers among those that the records of one item give.

        Of labels, only the majority's is right. After a tie that is the first, but free text may
        have several right answers, so it keeps all that tie.
        """
        if not self.form or self._is_declared:
            texts = [self.normalize(text) for text in texts]
        if not self.are_labels or not texts:
            return list(texts)
        commonest = multimode(texts)
        return commonest[:1] if self._is_declared else commonest

    def has_conflict(self, item: Item) -> bool:
        """Return whether the item's records have different labels."""
        labels = (self.normalize(question.reference) for question in item.answered)
        return self.are_labels and len(set(labels)) > 1

    def mismatch(self, items: Sequence[Item], replies: Sequence[Reply]) -> str | None:
        """Return a sentence that says so if most answers are outside the labels."""
        if not self.are_labels or not self._answer_type.form:
            return None
        answered = [
            (reply.text, self.normalize(item.answered[0].reference))
            for item, reply in zip(items, replies, strict=True)
            if item.answered and reply.ending in ("stop", "token_limit")
        ]
        unknown = [text for text, _ in answered if not self._answer_type.can_be_trained(text)]
        if len(unknown) <= MAX_UNKNOWN_SHARE * len(answered):
            return None
        # In free text, answers that stand for no labels are simply wrong.
        if not self._is_declared and not _are_renamed_labels(answered):
            return None
        commonest = Counter(unknown).most_common(UNKNOWN_LABELS_NAMED)
        examples = ", ".join(f"{text!r:.40}" for text, _ in commonest)
        return (
            f"{len(unknown):,} of its {len(answered):,} answers are outside today's labels, such "
            f"as {examples}. If the labels were renamed, give both sides the same names."
        )


def _are_training_labels(references: Sequence[str], training: Iterable[Question]) -> bool:
    """Return whether the training answers are labels, and most references are among them."""
    if not references or max(map(len, references)) > MAX_GUESSED_LENGTH:
        return False
    sample = islice(training, MAX_TRAINING_ANSWERS_READ)
    answers = list({question.text: question.reference for question in sample}.values())
    labels = set(map(label_key, answers))
    unknown = sum(label_key(reference) not in labels for reference in references)
    return unknown <= MAX_UNKNOWN_SHARE * len(references) and LabelAnswers.recognises(answers)


def _are_renamed_labels(answers_and_labels: Sequence[tuple[str, str]]) -> bool:
    """Return whether some translation of the answers would halve a constant label's error rate.

    The first use of an answer can be translated into anything, so only its repeats are counted.
    """
    labels_by_answer: dict[str, Counter[str]] = defaultdict(Counter)
    for answer, label in answers_and_labels:
        labels_by_answer[answer][label] += 1
    count = len(answers_and_labels)
    repeats = count - len(labels_by_answer)
    if len(labels_by_answer) < 2 or repeats < MIN_REPEATED_SHARE * count:
        return False
    errors = count - sum(max(labels.values()) for labels in labels_by_answer.values())
    constant_errors = count - max(Counter(label for _, label in answers_and_labels).values())
    return 2 * errors / repeats <= constant_errors / count
