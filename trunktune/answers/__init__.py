"""The answer types, with one module for each.

Every command reads this table, so none of the modules may import torch or scikit-learn at the top.
"""

from collections.abc import Sequence

from trunktune.answers.answer_type import AnswerType, has_reasoning_or_calls
from trunktune.answers.json import JsonAnswers
from trunktune.answers.label import LabelAnswers
from trunktune.answers.multilabel import MultilabelAnswers
from trunktune.answers.text import TextAnswers
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import Question

# `guess_answer_type` takes the first type that recognises the data, so text comes last.
ANSWER_TYPES: dict[str, type[AnswerType]] = {
    answer_type.name: answer_type
    for answer_type in (MultilabelAnswers, JsonAnswers, LabelAnswers, TextAnswers)
}


def answer_type_for(form: AnswerForm | None) -> AnswerType:
    """Return the answer type that a stored form belongs to. Free text has no form."""
    return next(kind(form) for kind in ANSWER_TYPES.values() if kind.owns(form))


def guess_answer_type(questions: Sequence[Question]) -> type[AnswerType]:
    """Return the type that the data's answers most likely have."""
    answers = [question.answer for question in questions if not question.answer.is_empty]
    if not answers or any(
        answer.role == "text" or has_reasoning_or_calls(answer) for answer in answers
    ):
        return TextAnswers
    texts = [answer.content for answer in answers]
    return next(kind for kind in ANSWER_TYPES.values() if kind.recognises(texts))
