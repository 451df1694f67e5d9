"""Time constrained decoding of labels, and score `audit`: `python -m benchmarks.labels`."""

import csv
import random
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice, product

import trunktune
from benchmarks.workloads import DATA, MODEL_ID, ROOT, read_csv
from trunktune.contenders.local_model import LocalModel
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import final_questions
from trunktune.models.stored import ModelSpec
from trunktune.runtime.local_files import scratch_folder
from trunktune.runtime.process import claim_process, quiet_libraries

TEST_RECORDS = 3080
QUESTIONS = 128
FLIPPED_SHARE = 0.05


def measure_decoding() -> None:
    """Compare with free answers that get as many tokens as the chosen labels have on average."""
    changes = [f"data.source={DATA / 'banking77'}", f"base_model.id={MODEL_ID}"]
    data = trunktune.prepare(trunktune.load_config(ROOT / "configs" / "banking77.yaml", changes))
    chats = islice(data.prompts.conversations("test"), 0, None, TEST_RECORDS // QUESTIONS)
    questions = [question for chat in chats for question in final_questions(chat)]

    def warm_model(form: AnswerForm | None) -> LocalModel:
        model = LocalModel(ModelSpec(data.config.base_model, replace(data.format, form=form)))
        model.reply(questions[:4], 2)
        return model

    free = warm_model(None)
    real_labels = data.format.form.labels
    many_labels = [f"{label}_{copy}" for copy, label in product(range(13), real_labels)][:1000]
    for labels in (real_labels, many_labels):
        constrained = warm_model(AnswerForm(labels=labels))
        ratios = []
        for _ in range(3):
            replies = constrained.reply(questions, 1)
            tokens = round(statistics.mean(reply.tokens for reply in replies))
            ratios.append(replies[0].seconds / free.reply(questions, tokens)[0].seconds)
        print(f"{len(labels):,} labels: {statistics.median(ratios):.2f} of free generation's time")


def measure_audit() -> None:
    """Flip some of Banking77's labels, and count how many of those `audit` ranks at the top."""
    rows = [row | {"flipped": ""} for row in read_csv(DATA / "banking77" / "train.csv")]
    labels = sorted({row["category"] for row in rows})
    rng = random.Random(0)
    flips = round(FLIPPED_SHARE * len(rows))
    for row in rng.sample(rows, flips):
        row["category"] = rng.choice([label for label in labels if label != row["category"]])
        row["flipped"] = "yes"
    folder = scratch_folder()
    with (folder / "data.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    command = [sys.executable, ROOT / "run.py", "audit", "--config", "banking77.yaml"]
    command += ["--data", folder / "data.csv", "--output", folder / "suspects.csv"]
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - start
    suspects = read_csv(folder / "suspects.csv")[:flips]
    share = sum(bool(row["flipped"]) for row in suspects) / flips
    print(f"audit: {seconds:.0f} s; {share:.1%} of the top {flips} were flipped")


if __name__ == "__main__":
    quiet_libraries()
    claim_process()
    measure_decoding()
    measure_audit()
