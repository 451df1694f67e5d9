"""Measure the confidence of JSON answers: `python -m benchmarks.json_confidence CONFIG MODEL`.

It calibrates a copy of the stored model on the config's validation split, and asks it the test
items that it was not trained on. Few items give even a perfectly calibrated model an error, so a
simulation of such a model stands beside each figure.
"""

import shutil
import sys
from collections.abc import Sequence

import numpy as np

import trunktune
from trunktune.answers.answer_type import askable_questions
from trunktune.answers.confidence import calibration_error
from trunktune.answers.json_confidence import is_field_right
from trunktune.answers.json_text import read_json
from trunktune.flow.calibrate import calibrate
from trunktune.models.stored import TunedModel
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.process import claim_process, quiet_libraries

SIMULATIONS = 2000


def describe(name: str, outcomes: Sequence[tuple[float, bool]]) -> None:
    """Print the figures of some confidences, each paired with whether its answer was right."""
    confidence, is_right = map(np.array, zip(*outcomes, strict=True))
    # A perfectly calibrated model is right with exactly the chance that it states.
    draws = np.random.default_rng(0).random((SIMULATIONS, len(confidence))) < confidence
    simulated = [calibration_error(confidence, draw) for draw in draws]
    print(
        f"{name}: {is_right.mean():.1%} of {len(is_right)} right, at a mean confidence of "
        f"{confidence.mean():.3f}. Calibration error {calibration_error(confidence, is_right):.3f}"
        f"; if perfect {np.mean(simulated):.3f} (95% below {np.quantile(simulated, 0.95):.3f})."
    )


def measure(config_path: str, model_path: str) -> None:
    data = trunktune.prepare(trunktune.load_config(config_path))
    copy = TunedModel(shutil.copytree(model_path, scratch_folder() / "model"))
    stored = calibrate(copy, data.tokens, data.config.base_model)
    calibration = stored.manifest.calibration
    if calibration is None:
        sys.exit("The config has too few validation records.")
    print(f"Calibrated on {calibration.rows} validation records.")
    model = trunktune.Model(stored.path, precision=data.config.base_model.precision)
    trained = stored.trained_prompts()
    questions = askable_questions(data.prompts, "test")
    unseen = [question for question in questions if not any(trained.contain([question]))]
    replies = model.reply(unseen, model.token_limit)

    whole = []
    by_field: dict[str, list[tuple[float, bool]]] = {}
    for reply, question in zip(replies, unseen, strict=True):
        if reply.confidence is None:
            continue
        whole.append((reply.confidence, model.answer_type.is_right(reply.text, question.reference)))
        answer = read_json(model.answer_type.normalize(reply.text))
        reference = read_json(question.reference)
        for key, confidence in reply.field_confidence.items():
            name = key if key in calibration.fields else "Other keys"
            by_field.setdefault(name, []).append(
                (confidence, is_field_right(key, answer, reference))
            )
    describe("The whole answer", whole)
    for name, outcomes in by_field.items():
        describe(name, outcomes)


if __name__ == "__main__":
    quiet_libraries()
    claim_process()
    measure(*sys.argv[1:])
