"""A model must beat a contender that never reads the question."""

import json
import math
import random
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest
from sklearn.metrics import log_loss
from transformers import AutoTokenizer

import trunktune
from parcels import Depot, constant_against, failed, job_inputs, parcel_rows, report_on
from support import chat, write_rows
from trainings import pairs
from trunktune.flow.evaluate import evaluate_jobs
from trunktune.flow.jobs import list_jobs

NO_TABLE = {"input": None, "output": None}
ONE_STEP = {"max_steps": 1}


@pytest.fixture
def depot(base_model, tmp_path):
    return Depot(base_model, tmp_path)


def labelled(numbers, label):
    return [{"q": f"parcel {number}", "a": label(number)} for number in numbers]


def constant_scores(depot, data):
    return report_on(depot.train(data), data).metrics["constant"]


@pytest.mark.parametrize(("metric", "steps"), [("exact_match", 30), ("loss", 3), ("loss", 30)])
def test_learning_the_commonest_of_random_labels_is_not_enough(depot, metric, steps):
    draw = random.Random(0)
    train, test = (
        labelled(numbers, lambda _: "van" if draw.random() < 0.8 else "bike")
        for numbers in (range(200), range(200, 300))
    )
    data = depot.data(train, test, training={"max_steps": steps}, evaluation={"metrics": [metric]})
    result = trunktune.evaluate(trunktune.Model(depot.train(data).path), data)
    assert [(check["name"], check["passed"]) for check in result.checks] == [
        ("base", True),
        ("constant", False),
    ]
    assert not result.better and "the constant baseline" in result.reason
    assert result.reason.replace('"', "&#34;") in result.report
    if metric == "exact_match":
        assert result.constant_scores[metric] == sum(row["a"] == "van" for row in test) / 100


def test_null_in_every_field_earns_no_promotion(depot):
    """No answer of the data is all null."""

    def form(number):
        return json.dumps(dict.fromkeys("abcde") | {"abcde"[number % 5]: number})

    nulls = labelled(range(100, 999, 17), lambda _: json.dumps(dict.fromkeys("abcde")))
    evaluation = {"metrics": ["json_field_f1"]}
    model = depot.model(
        nulls,
        evaluation=evaluation,
        training={"max_steps": 200, "learning_rate": 4e-3, "lora": None, "batch_size": 1},
    )
    data = depot.data(
        labelled(range(200), form), labelled(range(200, 260), form), evaluation=evaluation
    )
    report = report_on(model, data)
    assert (
        report.metrics["tuned"]
        == report.metrics["constant"]
        == pytest.approx({"json_field_f1": 0.8})
    )
    assert list(failed(report)) == ["constant"]
    assert constant_against(lambda question: question.reference, data) == pytest.approx(
        {"json_field_f1": 0.8}
    )


def test_it_is_chosen_on_validation_data_unless_the_test_clearly_differs(depot):
    def mostly(label, numbers):
        return labelled(numbers, lambda n: label if n % 2 else ["van", "bike", "jet"][n % 3])

    train, validation = mostly("van", range(60)), mostly("bike", range(200, 260))
    test = labelled(range(100, 160), lambda n: "van" if n < 115 else "bike" if n < 136 else "jet")
    drifted = labelled(range(100, 160), lambda n: "bike" if n < 118 else "jet")
    for data, share in [
        (depot.data(train, test, validation), 0.35),
        (depot.data(train, test, data={"validation_fraction": 0}), 0.25),
        (depot.data(train, drifted, validation), 0.7),
    ]:
        assert constant_against(lambda question: question.reference, data) == {"exact_match": share}


def test_one_answer_to_everything_fails_where_the_test_happens_to_favour_it(depot, tmp_path):
    (tmp_path / "custom.py").write_text(
        "def right(text, references, _):\n    return text in references\n"
    )
    test = labelled(range(200, 260), lambda n: "jet" if n % 5 else "van")
    data = depot.data(
        test=test, evaluation={"metrics": ["exact_match", f"{tmp_path}/custom.py:right"]}
    )
    assert constant_against(lambda question: "jet", data) == {"exact_match": 0.8, "right": 0.8}


INSTRUCTION = "Correct this to standard English, if you please:"
EDITS = {
    "table": lambda text, fixed: {"q": text, "note": "from the northern office", "a": fixed},
    "alpaca": lambda text, fixed: {
        "instruction": f"{text[-9:]} {INSTRUCTION}",
        "input": text,
        "output": fixed,
    },
    "chat": lambda text, fixed: {"messages": chat(f"{INSTRUCTION} {text}", fixed)},
}


@pytest.mark.parametrize("sentence", ["{} items are sold on every day", "{}件商品每天都在商店出售"])
@pytest.mark.parametrize("form", EDITS)
def test_an_edit_must_beat_the_input_unchanged(depot, form, sentence):
    def rows(numbers):
        texts = [sentence.format(number) + str(number) for number in numbers]
        return [
            EDITS[form](text, text + "." * (index % 4 == 0)) for index, text in enumerate(texts)
        ]

    prompt = (
        {"input": INSTRUCTION + " {q} ({note})", "output": "So: {a}"}
        if form == "table"
        else NO_TABLE
    )
    data = depot.data(rows(range(100)), rows(range(100, 140)), suffix="jsonl", prompt=prompt)
    assert constant_against(lambda question: question.reference, data) == {"exact_match": 0.75}


def test_data_that_is_mixed_into_training_has_no_say(depot, tmp_path):
    chats = [{"messages": chat(f"Hello {number}", "Hello")} for number in range(600)]
    data = depot.data(data={"mix": [{"source": str(write_rows(tmp_path / "more.jsonl", chats))}]})
    assert constant_against(lambda question: question.reference, data) == {"exact_match": 0.5}


def test_preferences_meet_a_coin(depot):
    training = ONE_STEP | {"objective": "dpo"}
    data = depot.data(
        pairs(20),
        pairs(31, 20),
        prompt=NO_TABLE,
        training=training,
        evaluation={"metrics": ["preference_accuracy"]},
    )
    assert constant_scores(depot, data) == {"preference_accuracy": 0.5}


def test_a_model_that_reads_the_question_passes_on_loss(depot):
    data = depot.data(training={"lora": None}, evaluation={"metrics": ["loss"]})
    assert report_on(depot.train(data), data).verdict.better


def test_raw_text_meets_token_frequencies(depot, base_model):
    train, test = (
        [{"text": row["q"]} for row in parcel_rows(numbers)]
        for numbers in (range(50), range(50, 90))
    )
    data = depot.data(
        train,
        test,
        suffix="jsonl",
        prompt=NO_TABLE,
        data={"validation_fraction": 0},
        training=ONE_STEP,
    )
    tokenizer = AutoTokenizer.from_pretrained(base_model)

    def tokens_of(rows):
        encoded = tokenizer([row["text"] + "</s>" for row in rows], add_special_tokens=False)
        return [token for ids in encoded["input_ids"] for token in ids]

    seen = tokens_of(train)
    wanted = tokens_of(test)
    counts = Counter(seen)
    losses = [-math.log((counts[token] + 1) / (len(seen) + len(tokenizer))) for token in wanted]
    assert constant_scores(depot, data) == pytest.approx({"loss": sum(losses) / len(wanted)})


def test_a_metric_that_fails_on_an_empty_answer_still_has_one(depot, tmp_path):
    (tmp_path / "custom.py").write_text("def brief(text, *_):\n    return 1 / len(text)\n")
    data = depot.data(evaluation={"metrics": [f"{tmp_path}/custom.py:brief"]})
    model = trunktune.Model(depot.train(data).path)
    assert trunktune.evaluate(model, data).constant_scores == pytest.approx({"brief": 1 / 3})


def test_under_macro_f1_the_constant_guesses_too(depot):
    """Among four even labels, one fixed label scores 0.1, and guessing 0.25."""
    draw = random.Random(0)
    train, test = (
        labelled(numbers, lambda _: draw.choice("abcd")) for numbers in (range(40), range(40, 840))
    )
    data = depot.data(train, test, evaluation={"metrics": ["macro_f1"]})
    scores = constant_against(lambda question: "abcd"[int(question.text[7:]) % 4], data)
    assert scores["macro_f1"] == pytest.approx(0.25, abs=0.05)


def test_no_score_counts_a_row_that_was_trained_on(depot):
    """The constant baseline is right on the trained rows alone."""
    train = labelled(range(40), lambda _: "van")
    data = depot.data(train, train + labelled(range(40, 80), str), training=ONE_STEP)
    assert constant_scores(depot, data) == {"exact_match": 0}


@pytest.mark.parametrize("output", ["{a}", "By {a}"])
def test_under_loss_it_knows_how_often_each_answer_occurs(depot, output):
    """The model is trained on bare answers, so its data may be in another format than today's."""
    trained_on = depot.data(training={"max_steps": 3}, data={"validation_fraction": 0})
    data = depot.data(prompt={"output": output}, evaluation={"metrics": ["loss"]})
    inputs = replace(job_inputs(data, depot.train(trained_on)), history=trained_on.prompts)
    report = evaluate_jobs(data.config, list_jobs(data.config), inputs, {}).manifest
    tokens = [example.target_count for (example,) in trained_on.tokens.split("train")]
    coin = log_loss(["van", "bike"], [0.5, 0.5]) / fmean(tokens)
    assert report.metrics["constant"]["loss"] == pytest.approx(coin, rel=0.02)
    assert "constant" in failed(report)


def test_under_loss_an_answer_that_training_lacks_does_not_ruin_it(depot):
    test = [*parcel_rows(range(200, 260)), {"q": "parcel 7 is odd", "a": "a camel"}]
    data = depot.data(test=test, training={"max_steps": 3}, evaluation={"metrics": ["loss"]})
    assert 0.2 < constant_scores(depot, data)["loss"] < 0.4  # A coin has 0.15 on the others.


def test_nearly_one_answer_to_everything_must_beat_always_giving_it(depot):
    usual = "this one must go by jet"
    data = depot.data(test=labelled(range(200, 260), lambda n: usual if n % 5 else "van"))
    assert constant_against(lambda asked: usual + "!" * int(asked.text[-1]), data) == {
        "exact_match": 0.8
    }


def test_where_the_newest_records_have_drifted_no_guess_beats_it(depot, tmp_path):
    def label(number):
        return "truck" if number < 140 else ["van", "van", "bike", "jet"][number % 4]

    rows = [
        row | {"time": 1_800_000_000 + number}
        for number, row in enumerate(labelled(range(200), label))
    ]
    source = str(write_rows(tmp_path / "drift.csv", rows))
    data = depot.data(data={"source": source, "time_column": "time", "test_fraction": 0.3})
    draw = random.Random(0)
    scores = constant_against(lambda _: "van" if draw.random() < 0.7 else "bike", data)
    assert scores == {"exact_match": 0.5}
