"""Scores of labels against scikit-learn, and a confidence against its known truth."""

import json

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support

import trunktune
from endpoints import scripted_endpoint
from parcels import VEHICLES, Depot, Scripted, parcel_rows
from support import chat, write_rows
from trainings import LINEAGE
from trunktune.answers import answer_type_for
from trunktune.answers.confidence import advised_thresholds, calibration_error, fit_scaling
from trunktune.commands.audit.suspects import audit_data
from trunktune.evaluation.evaluator import Evaluator
from trunktune.evaluation.intervals import paired_interval
from trunktune.export.folder import export
from trunktune.flow.derived import evaluation_settings
from trunktune.flow.evaluate import evaluate_model
from trunktune.metrics import METRICS
from trunktune.metrics.metric import Attempt


def first_trained_tokens(data):
    return {int(example.ids[example.trained][0]) for (example,) in data.tokens.split("train")}


def first_allowed_tokens(data):
    return set(answer_type_for(data.prompts.manifest.form).decoder(data.encoder).root.children)


def label_counts(given, wanted):
    attempts = [Attempt(label, [truth]) for label, truth in zip(given, wanted, strict=True)]
    return METRICS["macro_f1"].statistics(attempts)


def test_macro_f1_and_its_interval_are_scikit_learns():
    rng, metric = np.random.default_rng(0), METRICS["macro_f1"]
    wanted = rng.choice(list("abcde"), 300, p=[0.6, 0.2, 0.1, 0.05, 0.05])
    ours = np.where(rng.random(300) < 0.8, wanted, rng.choice(list("abcxy"), 300))
    theirs = np.where(rng.random(300) < 0.6, wanted, "a")
    for given in (ours, theirs):
        found = metric.total(label_counts(given, wanted).sum(axis=0))
        assert found == pytest.approx(f1_score(wanted, given, average="macro"))
    gaps = [
        f1_score(wanted[sample], ours[sample], average="macro")
        - f1_score(wanted[sample], theirs[sample], average="macro")
        for sample in rng.integers(300, size=(200, 300))
    ]
    groups = list(map(str, range(300)))
    found = paired_interval(
        metric, label_counts(ours, wanted), label_counts(theirs, wanted), groups, 0
    )
    assert found == pytest.approx(np.percentile(gaps, [2.5, 97.5]), abs=0.03)


def test_calibration_recovers_the_true_chances_of_an_overconfident_model():
    rng = np.random.default_rng(0)
    odds = rng.normal(2, 2, 22_000)
    chance, claimed = 1 / (1 + np.exp(-odds)), -np.log1p(np.exp(-2 * odds - 1))
    right = rng.random(len(odds)) < chance
    calibration = fit_scaling(claimed[:2000], right[:2000])
    thresholds = advised_thresholds(calibration.confidence(claimed[:2000]), right[:2000])
    confidence, right = calibration.confidence(claimed[2000:]), right[2000:]
    assert np.abs(confidence - chance[2000:]).mean() < 0.02
    assert (
        calibration_error(confidence, right)
        < 0.02
        < calibration_error(np.exp(claimed[2000:]), right)
    )
    assert len(thresholds) > 2
    for threshold in thresholds:
        assert right[confidence >= threshold.least].mean() == pytest.approx(threshold.aim, abs=0.02)


def test_all_right_on_validation_data_is_not_certainty():
    assert 0.98 < fit_scaling(np.zeros(200), np.ones(200, bool)).confidence(0.0) < 0.999


def test_a_model_of_labels_from_training_to_export(base_model, tmp_path):
    """A tenth of the held-out rows say `jet` without a reason, so 0.9 is the true confidence."""

    def noisy(numbers):
        return [
            row | {"a": "jet"} if index % 10 == 0 else row
            for index, row in enumerate(parcel_rows(numbers, 3))
        ]

    def chatty(request):
        vehicle = VEHICLES[request["messages"][1]["content"].split()[-1]].upper()
        return f"It goes by {vehicle}." if len(request["messages"]) == 2 else vehicle

    depot = Depot(base_model, tmp_path)
    with scripted_endpoint(chatty) as server:
        data = depot.data(
            parcel_rows(range(300), 3),
            *map(noisy, (range(300, 420), range(500, 650))),
            prompt={"output": "By {a}"},
            answers={"type": "label", "labels": list(VEHICLES.values())},
            training={"max_steps": 80},
            evaluation={
                "metrics": [],
                "rivals": {"big": {"endpoint": server.config}, "shown": {"shots": 1}},
            },
        )
        model = depot.train(data)
        report = evaluate_model(model, data)
    labels, rows = (
        [f"By {vehicle}" for vehicle in VEHICLES.values()],
        list(report.lines("predictions")),
    )
    assert all(label in server.requests[0]["messages"][0]["content"] for label in labels)
    for name in ("base", "shown", "big", "tuned"):
        assert {row["models"][name]["prediction"] for row in rows} <= set(labels)
    found = report.manifest
    assert found.metrics["big"]["accuracy"] == found.metrics["tuned"]["accuracy"] == 0.9
    assert found.labels.calibrated_on == 150 and found.labels.calibration_error < 0.05
    given = [row["models"]["tuned"]["prediction"] for row in rows]
    wanted = [row["references"][0] for row in rows]
    scores = found.labels.scores
    expected = precision_recall_fscore_support(
        wanted, given, labels=[score.label for score in scores], zero_division=0
    )
    assert [(score.precision or 0, score.recall, score.count) for score in scores] == list(
        zip(*expected[:2], expected[3], strict=True)
    )
    assert {(pair.wanted, pair.count) for pair in found.labels.confusions} == {("By jet", 4)}
    assert "How much it can handle alone" in report.page and scores[0].label == "By jet"

    served, records = trunktune.Model(model.path), [{"q": "parcel 900 is light"}]
    assert served.answer(records) == ["By bike"]
    assert served.predict(records) == [
        {"prediction": "By bike", "confidence": pytest.approx(0.9, abs=0.08)}
    ]
    export(model, data.prompts, LINEAGE, tmp_path / "out")
    assert set(json.loads((tmp_path / "out" / "labels.json").read_text())["labels"]) == set(labels)

    off_topic = ["What is the capital of France?", "Sing me a song", "parcel 900 is light"]
    confidence = [answer["confidence"] for answer in served.predict(off_topic)]
    assert max(confidence[:2]) < 0.3 and confidence[2] > 0.8
    exported = trunktune.Model(tmp_path / "out").predict(off_topic)
    assert [answer["confidence"] for answer in exported] == pytest.approx(confidence, abs=1e-3)


def test_json_is_valid_for_every_local_contender_and_an_endpoint_gets_the_schema(
    base_model, tmp_path
):
    def rows(numbers):
        return [
            row | {"a": json.dumps({"by": row["a"], "fast": True})} for row in parcel_rows(numbers)
        ]

    fields = {"by": {"enum": ["bike", "van"]}, "fast": {"type": "boolean"}}
    given = {"type": "object", "properties": fields, "required": list(fields)}
    depot = Depot(base_model, tmp_path)
    with scripted_endpoint(lambda _: '```json\n{"fast":true,"by":"van"}\n```') as server:
        data = depot.data(
            rows(range(180)),
            rows(range(200, 260)),
            rows(range(300, 400)),
            answers={"type": "json", "schema": given | {"additionalProperties": False}},
            training={"max_steps": 1},
            evaluation={
                "metrics": ["json_valid", "exact_match"],
                "rivals": {"big": {"endpoint": server.config}},
            },
        )
        model = depot.train(data)
        found = evaluate_model(model, data).manifest
    assert [found.metrics[name]["json_valid"] for name in ("base", "tuned", "big")] == [1, 1, 1]
    assert found.metrics["big"]["exact_match"] == 0.5
    assert found.documents.calibrated_on == 100
    assert found.documents.coverage[0].right == found.metrics["tuned"]["exact_match"]
    assert {field.key for field in found.documents.fields} == {"by", "fast"}
    answer, empty = trunktune.Model(model.path).predict([{"q": "parcel 1 is light"}, {}])
    assert list(answer["field_confidence"]) == ["by", "fast"]
    assert 0 < answer["confidence"] <= min(answer["field_confidence"].values())
    assert empty == {"prediction": "", "confidence": None, "field_confidence": None}
    export(model, data.prompts, LINEAGE, tmp_path / "out")
    schema = json.loads((tmp_path / "out" / "schema.json").read_text())
    assert schema == server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["by"]["enum"] == ["bike", "van"]


def test_with_few_validation_rows_it_stays_uncalibrated_and_says_so(base_model, tmp_path):
    depot = Depot(base_model, tmp_path)
    data = depot.data(answers={"type": "label"}, training={"max_steps": 1})
    report = evaluate_model(depot.train(data), data)
    assert report.manifest.labels.calibrated_on is None
    assert "data.validation_fraction" in report.page
    # It gives no confidence, so no threshold can be advised.
    assert [threshold.least for threshold in report.manifest.labels.coverage] == [0]


@pytest.mark.parametrize("kind", ["label", "json"])
def test_a_prompt_that_ends_in_a_space_is_constrained_to_the_trained_tokens(
    base_model, tmp_path, kind
):
    output = "{a}" if kind == "label" else '{{"by": "{a}"}}'
    prompt = {"template": "plain", "input": "{q}\nBy: ", "output": output}
    data = Depot(base_model, tmp_path).data(prompt=prompt, answers={"type": kind})
    if kind == "label":
        assert first_allowed_tokens(data) == first_trained_tokens(data)
    else:
        answer_type = answer_type_for(data.prompts.manifest.form)
        assert not answer_type.check_decodable(data.prompts, data.encoder)


def test_mixed_in_chats_need_no_labels_and_a_suite_is_spelt_alike(base_model, tmp_path):
    chats = [{"messages": chat(f"tell of {n}", f"story {n}")} for n in range(200)]
    golden = [row | {"a": row["a"].upper()} for row in parcel_rows(range(900, 910))]
    depot = Depot(base_model, tmp_path)
    data = depot.data(
        data={
            "source": str(write_rows(tmp_path / "all.csv", parcel_rows(range(400)))),
            "mix": [{"source": str(write_rows(tmp_path / "chats.jsonl", chats))}],
        },
        answers={"type": "label"},
        training={"max_steps": 120},
        evaluation={
            "rivals": {"tfidf": {"tfidf": True}},
            "suites": {"gold": {"source": str(write_rows(tmp_path / "g.csv", golden)), "floor": 1}},
        },
    )
    report = evaluate_model(depot.train(data), data)
    assert [report.manifest.metrics[name]["exact_match"] for name in ("tuned", "tfidf")] == [1, 1]
    assert "a linear classifier" in report.page
    checks = report.manifest.verdict.checks
    assert [check.passed for check in checks if "gold" in check.name] == [True]
    assert not any("chats" in row["origin"] for row in audit_data(data.config).suspects)


def test_labels_follow_a_space_that_is_in_the_data(base_model, tmp_path):
    rows = [
        {"prompt": f"{row['q']}. By: ", "completion": row["a"]} for row in parcel_rows(range(9))
    ]
    prompt = {"template": "plain", "input": None, "output": None}
    depot = Depot(base_model, tmp_path)
    data = depot.data(rows, rows, suffix="jsonl", prompt=prompt, answers={"type": "label"})
    assert first_allowed_tokens(data) == first_trained_tokens(data)


def test_stray_replies_are_misses_and_no_labels(base_model, tmp_path):
    data = Depot(base_model, tmp_path).data(
        answers={"type": "label"}, evaluation={"metrics": ["macro_f1"]}
    )
    stray = Scripted(lambda asked: f"Hm {asked.text}" if "0 is" in asked.text else asked.reference)
    found = Evaluator(data.prompts, evaluation_settings(data.config)).evaluate(stray)
    given, wanted = zip(*((row.prediction, row.references[0]) for row in found.rows()), strict=True)
    expected = f1_score(wanted, given, labels=["van", "bike"], average="macro")
    assert found.manifest.scores["macro_f1"] == pytest.approx(expected) and 0.9 < expected < 1
