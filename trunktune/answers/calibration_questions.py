"""The questions on which a model's confidence is calibrated after its training."""

from pathlib import Path

from trunktune.answers.answer_type import askable_questions
from trunktune.answers.confidence import MAX_CALIBRATION_RECORDS
from trunktune.data.conversation import Conversation
from trunktune.data.leakage import TrainedPrompts
from trunktune.data.prompts import Prompts
from trunktune.data.questions import Question
from trunktune.prompts.tokens import Tokens
from trunktune.runtime.local_files import write_json_lines


def store_calibration_questions(prompts: Prompts, tokens_folder: Path) -> None:
    """Store the validation questions with the tokens, as the training step gets no prompts."""
    questions = askable_questions(prompts, "validation")
    lines = ([question.conversation.to_json(), question.index] for question in questions)
    write_json_lines(tokens_folder / "labelled.jsonl", lines)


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
    return questions, seen
