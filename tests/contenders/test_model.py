"""A stored model answers alike in evaluation and in service, and says when it could not."""

import math

import pandas as pd
import pytest

import trunktune
from parcels import Depot, parcel_rows, predictions_of, tuned_predictions
from support import chat
from trunktune.config import TrainingConfig
from trunktune.contenders.model import Model
from trunktune.models.stored import TunedModel

RLHF = TrainingConfig(objective="rlhf", rlhf={"max_new_tokens": 700})


@pytest.fixture
def depot(base_model, tmp_path):
    return Depot(base_model, tmp_path)


def changed(stored, **fields):
    return TunedModel.seal(stored.path, stored.manifest.model_copy(update=fields))


def write_answers_of(length, monkeypatch):
    """Make every model write this many tokens and stop, if its limit allows."""

    def generate(network, prompts, decoding, *others):
        answer = [50] * (length - 1) + list(decoding.stop_ids)[:1]
        return [answer[: decoding.max_new_tokens] for _ in prompts]

    monkeypatch.setattr("trunktune.contenders.local_model.generate", generate)


def test_an_answer_that_was_evaluated_in_full_is_served_in_full(depot, monkeypatch):
    splits = [[row | {"a": "van " * 450} for row in parcel_rows(range(n, n + 2))] for n in (0, 5)]
    data = depot.data(*splits, prompt={"max_length": 2000}, training={"max_steps": 1})
    stored = depot.train(data)
    assert stored.manifest.longest_answer > 512
    write_answers_of(stored.manifest.longest_answer, monkeypatch)
    evaluated = next(iter(tuned_predictions(stored, data).rows()))
    assert evaluated.ending == "stop"
    assert Model(stored.path).predict([{"q": "hi"}]) == [{"prediction": evaluated.prediction}]


@pytest.mark.parametrize("name", ["tuned", "incumbent"])
def test_evaluation_gives_a_version_no_more_room_than_it_has_in_service(depot, monkeypatch, name):
    stored = depot.model()
    write_answers_of(900, monkeypatch)
    data = depot.data(evaluation={"max_new_tokens": 1000, "max_examples": 2})
    evaluated = next(iter(predictions_of(name, data, stored, incumbent=stored).rows()))
    assert evaluated.ending == "token_limit"
    assert Model(stored.path).predict([{"q": "hi"}]) == [
        {"prediction": evaluated.prediction, "truncated": True}
    ]


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({}, 512),
        ({"training": RLHF, "longest_answer": 0}, 700),
        ({"longest_answer": 0}, 1288),
    ],
)
def test_the_limit_follows_from_the_training(depot, fields, limit):
    stored = depot.model(prompt={"max_length": 2000})
    assert Model(changed(stored, **fields).path).token_limit == limit


def test_a_high_limit_of_the_evaluation_is_stored_with_the_model(depot):
    data = depot.data(evaluation={"max_new_tokens": 900}, training={"max_steps": 1})
    assert trunktune.train(data, next(depot.folders)).token_limit == 900


def test_a_confidence_that_is_not_calibrated_is_left_empty(depot, caplog):
    model = Model(depot.model(answers={"type": "label"}).path)
    caplog.clear()
    for _ in range(2):
        answers = model.predict([{"q": "parcel 1 is light"}])
        assert answers == [{"prediction": "bike", "confidence": None}]
    assert caplog.text.count("data.validation_fraction") == 1


def test_json_without_a_calibration_has_no_confidence_and_says_why(depot):
    stored = depot.model(
        prompt={"output": '{{"by": "{a}"}}'}, answers={"type": "json"}, training={"max_steps": 1}
    )
    model = Model(stored.path, max_new_tokens=8)
    assert "not calibrated" in model.notes[0]
    (answer,) = model.predict([{"q": "parcel 1 is light"}])
    assert answer["confidence"] is answer["field_confidence"] is None


@pytest.mark.parametrize("empty", [{"q": ""}, {"q": None}, {"q": math.nan}, {"q": " ", "n": 1}, {}])
def test_an_empty_question_has_an_empty_answer_and_spoils_no_other(depot, empty, caplog):
    model = Model(depot.model(answers={"type": "label"}).path)
    records = [{"q": "parcel 1 is light"}, empty, {"q": "parcel 2 is heavy"}]
    assert model.answer(records) == ["bike", "", "van"]
    assert "empty question" in caplog.text


def test_a_frame_a_series_and_strings_are_answered_as_records_are(depot):
    model = Model(depot.model(answers={"type": "label"}).path)
    frame = pd.DataFrame({"q": ["parcel 1 is light", None, "parcel 2 is heavy"]}, index=[9, 9, 2])
    for records in (frame, frame["q"], frame["q"].tolist(), frame["q"].to_numpy()):
        assert model.answer(records) == ["bike", "", "van"]
    assert model.predict(frame[:0]) == []


def test_a_huge_message_is_not_tokenized_whole(depot, monkeypatch):
    """A tokenizer takes about 300 bytes of memory for each character that it is given at once."""
    model = Model(depot.model().path)
    vocabulary = model.prompter.encoder.vocabulary
    encode = vocabulary._encode_piece
    lengths = []

    def measured(text, at_start=True):
        lengths.append(len(text))
        return encode(text, at_start)

    monkeypatch.setattr(vocabulary, "_encode_piece", measured)
    huge = "parcel 7 is heavy " * 50_000
    question = "parcel 1 is light"
    records = [{"q": huge}, {"messages": chat(huge)}, {"messages": chat(huge, "van", question)}]
    assert model.answer(records) == ["", "", "bike"]
    assert max(lengths) < 100_000
