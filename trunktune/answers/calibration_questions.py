"""The questions on which a model's confidence is calibrated after its training."""

import heapq
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trunktune.answers import answer_type_for
from trunktune.answers.answer_type import AnswerType
from trunktune.answers.confidence import MAX_CALIBRATION_RECORDS
from trunktune.data.cells import BadRecord
from trunktune.data.conversation import Conversation
from trunktune.data.leakage import TrainedPrompts
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question, scored_questions
from trunktune.models.novelty import TRAINING_PROMPTS
from trunktune.prompts.tokens import Tokens
from trunktune.runtime.local_files import write_json_lines

MIN_RECORDS_WITH_LONG_ANSWERS = 300


def store_calibration_questions(prompts: Prompts, tokens_folder: Path) -> None:
    """Store the questions with the tokens, as the training step gets no prompts."""
    _store(_questions_of_the_task(prompts, "validation"), tokens_folder / "labelled.jsonl")
    generator = random.Random(0)
    training = _questions_of_the_task(prompts, "train")
    sample = heapq.nsmallest(TRAINING_PROMPTS, training, key=lambda _: generator.random())
    _store(sample, tokens_folder / "familiar.jsonl")


def _questions_of_the_task(prompts: Prompts, split: str) -> Iterator[Question]:
    """Yield every turn that the model learns to answer in its form, and not only a chat's last.

    The opening question of a chat would otherwise look off-topic.
    """
    answer_type = answer_type_for(prompts.manifest.form)
    for conversation in prompts.main_conversations(split):
        for question in scored_questions(conversation, "all"):
            if question.answer.is_empty or question.is_raw_text:
                continue
            if question.is_blank(prompts.manifest.input_is_in_system_text):
                continue
            try:
                if not question.answer.final:
                    answer_type.validate(question.answer)
            except BadRecord:
                continue
            yield question


def _store(questions: Iterable[Question], file: Path) -> None:
    # Without the origin, a renamed file gives the same tokens, and so is not trained on again.
    lines = (
        [replace(question.conversation, origin="").to_json(), question.index]
        for question in questions
    )
    write_json_lines(file, lines)


def familiar_questions(tokens: Tokens) -> list[Question]:
    """Return a random sample of the training questions."""
    lines = tokens.lines("familiar")
    return [Question(Conversation.from_json(chat), index) for chat, index in lines]


def affordable_count(questions: Sequence[Question], answer_type: AnswerType) -> int:
    """Return how many of these questions calibration asks, which is fewer if answers are long."""
    characters = sum(len(question.reference) for question in questions)
    if characters <= answer_type.calibration_characters:
        return len(questions)
    within_budget = int(len(questions) * answer_type.calibration_characters / characters)
    return min(len(questions), max(within_budget, MIN_RECORDS_WITH_LONG_ANSWERS))


def calibration_questions(tokens: Tokens, trained: TrainedPrompts) -> tuple[list[Question], int]:
    """Return the validation questions that were not trained on, and the number that were."""
    questions: list[Question] = []
    seen = 0
    for chat, index in tokens.lines("labelled"):
        question = Question(Conversation.from_json(chat), index)
        if any(trained.contain([question])):
            seen += 1
        else:
            questions.append(question)
        if len(questions) == MAX_CALIBRATION_RECORDS:
            break
    count = affordable_count(questions, answer_type_for(tokens.manifest.form))
    # The file may be sorted, so its first records would be no fair sample.
    chosen = sorted(random.Random(0).sample(range(len(questions)), count))
    return [questions[index] for index in chosen], seen
