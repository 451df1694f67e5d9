"""A run with a fallback, through the real ZenML, up to what a server asks from its export."""

import random

import trunktune
from endpoints import last_text, scripted_endpoint
from run_graphs import steps_before
from support import Project, check_named, write_rows
from trunktune.contenders.fallback import Fallback


def parcels():
    """Return questions with their labels. Nothing in an odd parcel's text tells its label."""
    generator = random.Random(0)
    labels = {}
    for number in range(540):
        kind = ("heavy", "light", "heavy", "odd")[number % 4]
        label = {"heavy": "van", "light": "bike"}.get(kind) or generator.choice(["van", "bike"])
        labels[f"parcel {number} is {kind}"] = label
    return labels


def routing_project(folder, base_model, endpoint):
    rows = [{"q": text, "a": label, "owner": "a secret"} for text, label in parcels().items()]
    for split, part in {
        "train": rows[:240],
        "validation": rows[240:340],
        "test": rows[340:],
    }.items():
        write_rows(folder / "data" / f"{split}.csv", part)
    priced = endpoint | {"price": {"input": 2, "output": 8}, "options": {"seed": 7}}
    parameters = {
        "base_model": {"id": str(base_model), "precision": "float32"},
        "data": {"source": "data"},
        "prompt": {"system": "Route it.", "input": "Q: {q}", "output": "by {a}"},
        "answers": {"type": "label"},
        "training": {"max_steps": 60, "learning_rate": 1e-2, "validation_records": 0},
        "evaluation": {"rivals": {"big": {"endpoint": priced, "shots": 2}}},
        "promotion": {"export_to": "export"},
        "serving": {"fallback": "big", "max_loss": 0.02},
    }
    return Project(folder, parameters)


def test_the_export_of_a_run_asks_the_fallback_as_the_evaluation_did(base_model, tmp_path):
    labels = parcels()
    with scripted_endpoint(lambda sent: labels[last_text(sent).removeprefix("Q: ")]) as server:
        project = routing_project(tmp_path, base_model, server.config)
        summary = project.summary()
        assert {"rival_big", "validate_fallback"} <= steps_before(project, summary)["finetune"]
        evaluated = {last_text(sent): sent for sent in server.requests}
        assert len(server.requests) == len(evaluated) == 300

        model = trunktune.Model(tmp_path / "export")
        texts = list(labels)[340:]
        questions = model.questions_of(texts)
        fallback = Fallback(model.cascade, None)
        server.requests.clear()
        served = [
            fields["prediction"]
            if fields["confidence"] >= model.cascade.threshold
            else fallback.ask(question).text
            for question, fields in zip(questions, model.predict(texts), strict=True)
        ]
    assert all(sent == evaluated[last_text(sent)] for sent in server.requests)
    right = sum(answer == f"by {labels[text]}" for text, answer in zip(texts, served, strict=True))
    share = (200 - len(server.requests)) / 200
    assert 0.3 < share < 0.9
    assert summary["cascade"] == {
        "threshold": model.cascade.threshold,
        "share": share,
        "score": right / 200,
        "fallback_score": 1,
    }
    assert check_named(summary, "big")["passed"] and summary["metrics"]["tuned"]["accuracy"] < 0.95
    assert f"answers {share:.0%} of the test items" in summary["printed"]
    assert "46.00 without it" in summary["printed"]
    assert "240 training examples" in (tmp_path / "export" / "README.md").read_text()
    assert "a secret" not in (tmp_path / "export" / "cascade_examples.jsonl").read_text()
