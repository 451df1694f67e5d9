"""Choose the metrics that suit the answers."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from statistics import median

from trunktune.answers.answer_type import AnswerType
from trunktune.answers.json import JsonAnswers
from trunktune.commands.init.layout import Layout
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question, answers_are_edits, final_questions
from trunktune.metrics.json_fields import parse_fields
from trunktune.metrics.tool_calls import ToolCallMatch, ToolNameMatch

ANSWERS_TO_CHOOSE_METRICS = 200
MIN_SHARE_OF_CHATS_WITH_CALLS = 0.1
"""Rarer calls could hardly lift a model above the constant baseline, which never calls a tool."""


def choose_metrics(
    prompts: Prompts, layout: Layout, answer_type: type[AnswerType]
) -> tuple[Sequence[str], str]:
    """Return the metrics, of which the first decides the verdict, and the reason for them."""
    if layout.has_pairs:
        return ["preference_accuracy", "loss"], "the data is pairs of a better and a worse answer"
    if layout.format == "text":
        return ["loss"], "raw text has no answers to compare"
    # Those of JSON compare fields, which the answers may lack.
    if answer_type.default_metrics and answer_type is not JsonAnswers:
        return answer_type.default_metrics, f"the usual ones for {answer_type.name} answers"
    calls = Counter(chat.has_tool_calls for chat in prompts.conversations("train"))
    of_calls = [ToolCallMatch.name, ToolNameMatch.name]
    if calls[True] > MIN_SHARE_OF_CHATS_WITH_CALLS * calls.total():
        return [*of_calls, "rougeL"], "the chats call tools; rougeL also reads their text"
    metrics, reason = _choose_text_metrics(prompts, layout)
    if any(chat.has_tool_calls for chat in prompts.conversations("test")):
        return [*metrics, *of_calls], f"{reason}, and a few chats call tools"
    return metrics, reason


def _choose_text_metrics(prompts: Prompts, layout: Layout) -> tuple[Sequence[str], str]:
    questions = chain.from_iterable(map(final_questions, prompts.conversations("train")))
    answered = (question for question in questions if not question.answer.is_empty)
    sample = list(islice(answered, ANSWERS_TO_CHOOSE_METRICS))
    if sum(map(_is_structured, sample)) > len(sample) / 2:
        return JsonAnswers.default_metrics, "the answers are JSON"
    texts = [question.answer.content for question in sample]
    median_length = median(map(len, texts))
    if median_length <= 20 or len(set(texts)) <= len(texts) / 5:
        return ["exact_match", "chrf"], "the answers are short, or from a small set"
    if len(layout.inputs) == 1 and answers_are_edits(sample, lambda question: question.bare_text):
        return ["gleu", "exact_match", "chrf"], "each answer is an edit of its input"
    if median_length > 300:
        return ["loss", "rougeL"], "a long answer can be right in many ways"
    return ["rougeL", "chrf", "exact_match"], "the answers are a sentence or two"


def _is_structured(question: Question) -> bool:
    """Return whether the answer is a tool call or JSON with fields, which a bare number lacks."""
    answer = question.answer
    return bool(answer.tool_calls) or any(path for path, _ in parse_fields(answer.content) or ())
