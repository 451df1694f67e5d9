"""The confidence of JSON answers and their fields, against simulations with a known truth."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import expit, log_expit

from support import chat, conversation_of
from trunktune.answers import answer_type_for
from trunktune.answers.calibration_questions import affordable_count
from trunktune.answers.decoding import Reply
from trunktune.answers.json_confidence import field_logprobs
from trunktune.answers.json_report import json_report
from trunktune.data.answer_form import AnswerForm
from trunktune.data.questions import Question
from trunktune.metrics import METRICS
from trunktune.metrics.metric import Attempt
from trunktune.models.calibration import Threshold

SCHEMA = {"properties": {"by": {}, "crew": {}, "to": {}, "note": {}}, "required": ["by", "to"]}
ANSWERS = answer_type_for(AnswerForm(json_schema=SCHEMA))


def deciding_tokens(text, schema=SCHEMA):
    """Return the tokens that count for each key. Bars divide `text` into tokens."""
    tokens = text.split("|")
    bits = [-(2.0**index) for index in range(len(tokens))]
    found = field_logprobs([token.encode() for token in tokens], bits, 0, schema)
    return {
        key: "|".join(token for index, token in enumerate(tokens) if int(-total) >> index & 1)
        for key, total in found.items()
    }


def test_each_field_gets_the_tokens_that_decided_it():
    assert deciding_tokens('{"|by|":| "|退}|",| "|to|":| 1|2|}') == {
        "by": ' "|退}|",',
        "crew": ' "|to|":',  # Writing "to" left it out.
        "to": " 1|2|}",
        "note": "}",
    }
    assert deciding_tokens('{"by":| 1|, "|crew|":| []|, "to": |null|,| "note": {"a"|: 1}}') == {
        "by": ' 1|, "',
        "crew": ', "|crew|":| []',
        "to": "null",
        "note": ',| "note": {"a"|: 1}}',
    }


def test_keys_that_are_data_count_their_own_text_and_a_list_has_no_fields():
    found = deciding_tokens('{"|Ås|": true|, "|a\\"b|": true|}', {})
    assert found == {"Ås": '{"|Ås|": true', 'a"b': ', "|a\\"b|": true'}
    assert deciding_tokens('[{"by"|: 1}]') == deciding_tokens("{|}", {}) == {}


_VALUES = st.recursive(
    st.sampled_from([0, 1, 1.0, True, False, None, "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@given(st.lists(_VALUES, min_size=2, max_size=8))
@example([{"b": [1, 0], "a": 1}, {"a": 1.0, "b": [1, 0]}, {"a": True, "b": [1, 0]}, [1, 0], [0, 1]])
def test_right_means_what_json_match_means(values):
    for answer in map(json.dumps, values):
        for reference in (json.dumps(value, sort_keys=True, indent=1) for value in values):
            score = METRICS["json_match"].score([Attempt(answer, [reference])])
            assert ANSWERS.is_right(answer, reference) == score


def simulated(count, seed):
    """Return replies, references and each field's true chances.

    The model is overconfident about `by`, and too modest about `to`. It seldom writes `note`, and
    is then often wrong.
    """
    rng = np.random.default_rng(seed)
    replies, references, chances = [], [], []
    for number in range(count):
        odds = dict(zip(("by", "crew", "to", "note"), rng.normal(2, 2, 4), strict=True))
        has_note = number % 25 == 0
        chance = {
            "by": expit(odds["by"] / 2 - 1),
            "crew": 1.0,
            "to": expit(odds["to"] + 1),
            "note": expit(odds["note"] / 2 - 1) if has_note else 1.0,
        }
        answer = {"by": 1, "to": 1} | ({"note": 1} if has_note else {})
        references.append(json.dumps({key: int(rng.random() < chance[key]) for key in answer}))
        logprobs = {key: log_expit(odds[key] + 8 * (key not in answer)) for key in odds}
        replies.append(
            Reply(json.dumps(answer), logprob=sum(logprobs.values()), field_logprobs=logprobs)
        )
        chances.append(chance)
    return replies, references, chances


@pytest.fixture(scope="module")
def calibration():
    return ANSWERS.fit_calibration(*simulated(500, 0)[:2])


def test_calibration_recovers_each_fields_true_chances(calibration):
    replies, _, chances = simulated(500, 1)
    found = [ANSWERS.with_confidence(reply, calibration) for reply in replies]
    for key in SCHEMA["properties"]:
        gaps = [
            reply.field_confidence[key] - chance[key]
            for reply, chance in zip(found, chances, strict=True)
        ]
        assert np.abs(gaps).mean() < 0.04, key
    # The 480 notes that were rightly left out must not vouch for the 20 that were written.
    assert np.abs(gaps[::25]).mean() < 0.2
    whole = np.array([math.prod(chance.values()) for chance in chances])
    assert np.abs(whole - [reply.confidence for reply in found]).mean() < 0.04


def test_a_truncated_answer_is_never_confident_and_spoils_no_fit(calibration):
    cut = Reply('{"by": 1, "to', "token_limit", logprob=-1e-6, field_logprobs={"by": -1e-6})
    replies, references, _ = simulated(500, 0)
    with_cut = ANSWERS.fit_calibration(replies + [cut] * 50, references + references[:50])
    assert with_cut == calibration.model_copy(update={"rows": 550})
    for fitted in (calibration, None, ANSWERS.fit_calibration([cut] * 9, references[:9])):
        found = ANSWERS.with_confidence(cut, fitted)
        assert (found.confidence, found.field_confidence) == (0, {"by": 0})


def test_keys_that_are_data_share_one_scaling_and_are_not_stored():
    answers = answer_type_for(AnswerForm(json_schema={"type": "object"}))

    def reply(key):
        return Reply(json.dumps({key: 1}), logprob=-0.01, field_logprobs={key: -0.01})

    references = [json.dumps({f"name {n}": int(n % 4 > 0)}) for n in range(200)]
    fitted = answers.fit_calibration([reply(f"name {n}") for n in range(200)], references)
    assert "name" not in fitted.model_dump_json()
    found = answers.with_confidence(reply("new"), fitted).field_confidence
    assert found == {"new": pytest.approx(0.75, abs=0.01)}


def test_the_report_counts_what_needs_no_review(calibration):
    def scored(prediction, confidence):
        fields = {"by": confidence, "note": 0.9}
        return SimpleNamespace(
            prediction=prediction,
            references=['{"by": 1}'],
            confidence=confidence,
            field_confidence=fields,
        )

    answers = [scored('{"by": 1.0}', 0.9)] * 3 + [
        scored('{"by": 1, "note": 2}', 0.8),
        scored('{"by": 1', 0.0),
    ]
    thresholds = [Threshold(least=0.5, aim=0.9), Threshold(least=0.8, aim=0.98)]
    report = json_report(answers, calibration.model_copy(update={"thresholds": thresholds}))
    reached, missed = report.without_review
    assert (reached.aim, reached.least, reached.handled, reached.right) == (0.95, 0.8, 0.8, 0.75)
    assert "99% accuracy, review every document: no threshold reached" in missed.sentence()
    found = [(field.key, field.written, field.right) for field in report.fields]
    assert found == [("note", 1, 0.6), ("by", 4, 0.8)]
    assert not json_report(answers, None).without_review


@pytest.mark.parametrize(("length", "count"), [(50, 2000), (400, 500), (5000, 300)])
def test_fewer_records_calibrate_long_answers(length, count):
    questions = [Question(conversation_of(chat("Which?", "a" * length)), 1)] * 2000
    assert affordable_count(questions, ANSWERS) == count
