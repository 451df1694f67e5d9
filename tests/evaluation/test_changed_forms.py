"""A model loses nothing to a change in `answers.type`, or in `prompt.output`."""

import json

import pytest

from endpoints import last_text, scripted_endpoint
from parcels import VEHICLES, Depot, parcel_rows, predictions_of, rival_predictions
from trunktune.answers.decoding import Reply
from trunktune.contenders.model import Model

LABELS, JSON = {"type": "label"}, {"type": "json"}


@pytest.fixture
def depot(base_model, tmp_path):
    return Depot(base_model, tmp_path)


@pytest.mark.parametrize(("before", "today"), [({}, JSON), (JSON, {})])
@pytest.mark.slow
def test_the_spacing_of_json_wins_nothing(depot, before, today):
    splits = [
        [row | {"a": json.dumps({"by": row["a"]}, indent=12)} for row in parcel_rows(numbers)]
        for numbers in (range(180), range(200, 240))
    ]
    model = depot.model(*splits, answers=before, training={"max_steps": 150})
    data = depot.data(*splits, answers=today, evaluation={"max_new_tokens": 14 if today else None})
    answers = predictions_of("incumbent", data, incumbent=model)
    assert answers.manifest.scores["exact_match"] > 0.9


def test_the_starting_model_is_constrained_to_labels_in_its_own_prompt_format(depot):
    start = depot.model(answers=LABELS)
    changes = {"prompt": {"output": "By {a}"}, "training": {"start_from": str(start.path)}}
    data = depot.data(answers=LABELS, **changes)
    answers = predictions_of("base", data)
    assert answers.manifest.scores["exact_match"] > 0.9


def test_an_earlier_export_is_a_rival_like_any_other(depot):
    with scripted_endpoint(lambda request: VEHICLES[last_text(request).split()[-1]]) as server:
        rivals = {"shipped": {"endpoint": server.config | {"served": True}}}
        data = depot.data(prompt={"output": "Go by {a}"}, evaluation={"rivals": rivals})
        answers = rival_predictions("shipped", data, next(depot.folders))
    assert answers.manifest.scores["exact_match"] == 1 and not answers.manifest.is_served


def test_a_version_from_before_redaction_reads_made_up_values(depot, monkeypatch):
    model = depot.model()
    test = [
        {"q": f"parcel {number} to jane{number}@example.org", "a": "ask jane@example.org"}
        for number in range(3)
    ]
    evaluation = {"metrics": ["exact_match", "loss"]}
    data = depot.data(
        test=[*test, *parcel_rows([300])], data={"redact": ["email"]}, evaluation=evaluation
    )
    asked = []

    def copy_the_address(self, questions, *_):
        asked.extend(question.text.split()[-1] for question in questions)
        return [Reply(f"ask {question.text.split()[-1]}") for question in questions]

    monkeypatch.setattr(Model, "reply", copy_the_address)
    answers = predictions_of("incumbent", data, incumbent=model)
    assert asked == [*["alex.morgan@example.com"] * 3, "heavy"]
    assert answers.manifest.scores["exact_match"] == 0.75
    assert [list(row.left_out) for row in answers.rows()] == [*[["loss"]] * 3, []]
    assert "made-up values" in answers.manifest.note
