"""Sets of labels, from training to the export."""

import json

import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import trunktune
from endpoints import is_second_request, scripted_endpoint
from parcels import Depot
from trainings import LINEAGE
from trunktune.export.folder import export
from trunktune.flow.evaluate import evaluate_model

TAGS = {"heavy": ["van"], "light": [], "huge": ["van", "crane"], "urgent": ["jet", "van"]}


def tagged_rows(numbers):
    """The column `old` never gives `crane`, and like `a` it is blank where no tag applies."""
    rows = []
    for number in numbers:
        word = list(TAGS)[number % 4]
        tags = TAGS[word][:: 1 if number % 8 < 4 else -1]
        old = "; ".join(tag.upper() for tag in tags if tag != "crane")
        rows.append({"q": f"parcel {number} is {word}", "a": ";".join(tags), "old": old})
    return rows


def test_a_model_of_label_sets_from_training_to_export(base_model, tmp_path):
    def chatty(request):
        tags = TAGS[request["messages"][1]["content"].split()[-1]]
        return json.dumps({"labels": tags}) if is_second_request(request) else f"I say {tags}."

    depot = Depot(base_model, tmp_path)
    with scripted_endpoint(chatty) as server:
        rivals = {
            "big": {"endpoint": server.config},
            "old": {"column": "old"},
            "words": {"tfidf": True},
            "shown": {"shots": 1},
        }
        data = depot.data(
            *map(tagged_rows, (range(200), range(300, 340), range(500, 600))),
            answers={"type": "multilabel", "separator": ";"},
            training={"max_steps": 100},
            evaluation={"metrics": [], "rivals": rivals},
        )
        model = depot.train(data)
        report = evaluate_model(model, data)
    assert data.counts["train"]["examples"] == 200
    assert "crane\njet\nvan" in server.requests[0]["messages"][0]["content"]

    found = report.manifest
    rows = list(report.lines("predictions"))
    wanted = [json.loads(row["references"][0]) for row in rows]
    assert len(wanted) == 40 and wanted.count([]) == 10
    binarize = MultiLabelBinarizer(classes=["van", "crane", "jet"]).fit_transform
    for name in ("base", "tuned", *rivals):
        given = [json.loads(row["models"][name]["prediction"]) for row in rows]
        assert all(
            len(set(tags)) == len(tags) and {*tags} <= {"van", "crane", "jet"} for tags in given
        )
        for average in ("micro", "macro"):
            expected = f1_score(binarize(wanted), binarize(given), average=average)
            assert found.metrics[name][f"{average}_f1"] == pytest.approx(expected)
    matches = {
        name: found.metrics[name]["exact_match"] for name in ("tuned", "big", "words", "old")
    }
    assert matches == {"tuned": 1, "big": 1, "words": 1, "old": 0.75}
    # No record has all three tags, but always giving them is the best that a constant can do.
    everything = f1_score(binarize(wanted), [[1, 1, 1]] * 40, average="macro")
    assert found.metrics["constant"]["macro_f1"] == pytest.approx(everything)
    assert found.labels.calibrated_on == 100 and "all of the right labels" in report.page

    served = trunktune.Model(model.path)
    records = [{"q": "parcel 900 is urgent"}, {"q": "parcel 901 is light"}]
    assert served.answer(records) == ['["van", "jet"]', "[]"]
    assert served.predict(records) == [
        {"prediction": tags, "confidence": pytest.approx(0.99, abs=0.02)}
        for tags in (["van", "jet"], [])
    ]
    export(model, data.prompts, LINEAGE, tmp_path / "out")
    exported = json.loads((tmp_path / "out" / "labels.json").read_text())
    assert exported["multilabel"] and exported["labels"][0] == "van"
