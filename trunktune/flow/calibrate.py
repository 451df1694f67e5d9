"""Have a trained model answer its validation records, to learn how far its confidence holds."""

import logging

import numpy as np

from trunktune.answers.calibration_questions import calibration_questions, familiar_questions
from trunktune.answers.confidence import MIN_CALIBRATION_RECORDS, advised_thresholds
from trunktune.config import BaseModelConfig
from trunktune.contenders.model import Model
from trunktune.data.questions import Question
from trunktune.models.calibration import Calibration
from trunktune.models.novelty import FAMILIAR_FILE, FamiliarRegion
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokens import Tokens
from trunktune.tree.decoding import TRACED_STEPS

logger = logging.getLogger(__name__)


def calibrate(stored: TunedModel, tokens: Tokens, hardware: BaseModelConfig) -> TunedModel:
    """Store a calibration with the model, or else a note on why it has none."""
    questions, seen = calibration_questions(tokens, stored.trained_prompts())
    if len(questions) < MIN_CALIBRATION_RECORDS:
        besides = f", besides {seen:,} that it was trained on" if seen else ""
        note = (
            "The model gives no confidence, because calibrating it takes "
            f"{MIN_CALIBRATION_RECORDS} validation records, and there are {len(questions)}"
            f"{besides}. Add validation records, or raise data.validation_fraction."
        )
        logger.warning(note)
        changes: dict[str, object] = {"omissions": [*stored.manifest.omissions, note]}
    else:
        model = Model(stored.path, precision=hardware.precision, device=hardware.device)
        changes = {"calibration": _fit(model, questions, familiar_questions(tokens))}
    return TunedModel.seal(stored.path, stored.manifest.model_copy(update=changes))


def _fit(model: Model, questions: list[Question], training: list[Question]) -> Calibration | None:
    """Return the calibration, and store the familiar region beside the model's weights."""
    answer_type = model.answer_type
    title = "the tuned model on validation data"
    all_replies, traces = model.uncalibrated_reply(questions, model.token_limit, title)
    answered = [index for index, reply in enumerate(all_replies) if reply.logprob is not None]
    title = "the tuned model on training data"
    _, training_traces = model.uncalibrated_reply(training, TRACED_STEPS, title)
    training_states = [trace.total for trace in training_traces if trace.steps]
    if not answered or not training_states:
        return None
    replies = [all_replies[index] for index in answered]
    # A chat's earlier answers are still as the data wrote them.
    references = [answer_type.normalize(questions[index].reference) for index in answered]
    pairs = zip(replies, references, strict=True)
    is_right = np.array([answer_type.is_right(reply.text, wanted) for reply, wanted in pairs])
    logger.info(f"On {len(replies):,} validation records, its accuracy is {is_right.mean():.1%}.")

    validation_states = np.stack([traces[index].total for index in answered])
    familiar = FamiliarRegion.fit(np.stack(training_states), validation_states)
    familiar.store(model.stored.path / FAMILIAR_FILE)
    calibration = answer_type.fit_calibration(replies, references)
    confidence = [answer_type.with_confidence(reply, calibration).confidence for reply in replies]
    thresholds = advised_thresholds(familiar.familiarity(validation_states) * confidence, is_right)
    return calibration.model_copy(update={"thresholds": thresholds, "knows_novelty": True})
