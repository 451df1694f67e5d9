"""Measure the confidence on off-topic questions: `python -m benchmarks.novelty CONFIG MODEL`.

It calibrates a copy of the stored one-column model on the config's data. Then it asks the test
items, and the odd rows of the off-topic file, with and without the evidence of novelty. The even
rows chose the method, so they are left out.
"""

import shutil
import sys
import time

import numpy as np

import trunktune
from benchmarks.workloads import DATA, read_csv
from trunktune.answers.answer_type import askable_questions
from trunktune.answers.confidence import calibration_error
from trunktune.flow.calibrate import calibrate
from trunktune.models.stored import TunedModel
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.process import claim_process, quiet_libraries
from trunktune.tree.decoding import Trace

TIMED_PROMPTS = 64
TIMED_ROUNDS = 5


def off_topic_questions(model):
    texts = [row["text"] for row in read_csv(DATA / "offtopic" / "questions.csv")]
    return model.questions_of(texts[1::2])


def both_confidences(model, questions):
    """Return the replies, their confidence without the evidence of novelty, and with it."""
    replies, traces = model.uncalibrated_reply(questions, model.token_limit, "the model")
    without = [model.calibrated(reply, Trace()).confidence for reply in replies]
    with_novelty = [reply.confidence for reply in map(model.calibrated, replies, traces)]
    return replies, np.array(without), np.array(with_novelty)


def added_cost(model, questions):
    """Return the time of the evidence of novelty, as a share of the time of plain decoding."""
    prompts = [model.prompter.prompt(question) for question in questions[:TIMED_PROMPTS]]
    limit = model.decoder.token_limit(model.token_limit)

    def seconds(traces):
        started = time.process_time()
        model.generate_ids(prompts, limit, None, model.decoder.guides(len(prompts)), traces)
        for trace in traces:
            model.spec.familiar.familiarity(trace.total[None])
        return time.process_time() - started

    rounds = [(seconds([]), seconds([Trace() for _ in prompts])) for _ in range(TIMED_ROUNDS)]
    plain, traced = np.median(rounds, axis=0)
    return traced / plain - 1


def measure(config_path, model_path):
    data = trunktune.prepare(trunktune.load_config(config_path))
    copy = TunedModel(shutil.copytree(model_path, scratch_folder() / "model"))
    stored = calibrate(copy, data.tokens, data.config.base_model)
    model = trunktune.Model(stored.path, precision=data.config.base_model.precision)
    trained = stored.trained_prompts()
    questions = askable_questions(data.prompts, "test")
    unseen = [question for question in questions if not any(trained.contain([question]))]
    replies, *of_test = both_confidences(model, unseen)
    _, *of_off_topic = both_confidences(model, off_topic_questions(model))
    pairs = zip(replies, unseen, strict=True)
    is_right = np.array([model.answer_type.is_right(a.text, b.reference) for a, b in pairs])
    print(f"{is_right.mean():.1%} of {len(unseen):,} test items are right.")
    for name, test, off_topic in zip(("Without", "With"), of_test, of_off_topic, strict=True):
        print(f"{name} novelty, the calibration error is {calibration_error(test, is_right):.3f}.")
        for threshold in model.spec.calibration.thresholds:
            passes = test >= threshold.least
            print(
                f"  At {threshold.least:g}, advised for {threshold.aim:.0%}: {passes.mean():.1%} "
                f"of the test items pass, and {is_right[passes].mean():.1%} of those are right; "
                f"{(off_topic >= threshold.least).mean():.0%} of the off-topic questions pass."
            )
    print(f"An answer costs {added_cost(model, unseen):+.1%}.")


if __name__ == "__main__":
    quiet_libraries()
    claim_process()
    measure(*sys.argv[1:])
