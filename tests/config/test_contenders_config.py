"""Mistakes in rivals, suites and the judge show when the config is read."""

import pytest

from support import ROOT
from trunktune import UserError, load_config

ENDPOINT = "{url: 'http://localhost:1/v1', model: m}"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (["evaluation.rivals.old={column: a, tfidf: true}"], "rivals.old: .*column"),
        (["evaluation.rivals.base={shots: 1}"], "rivals.base: .*'base'"),
        (["evaluation.rivals.old={shots: 1}", "promotion.against.olf=0"], "Did you mean 'old'"),
        (
            [
                "evaluation.rivals.old={tfidf: true}",
                "promotion.against.old=0",
                "promotion.metric=loss",
            ],
            "has no loss",
        ),
        (
            ["evaluation.rivals.big.endpoint={url: 'localhost:1', model: m}"],
            "endpoint.url: .*http://",
        ),
        (
            ["evaluation.rivals.big.endpoint={url: 'http://me:hush-hush@h/v1', model: m}"],
            "endpoint.url: .*password",
        ),
        (
            [
                "evaluation.rivals.big.endpoint=" + ENDPOINT,
                "evaluation.rivals.big.endpoint.api_key_env=gsk_hush0hush0Hush0hush",
            ],
            "api_key_env: .*variable",
        ),
        (["evaluation.rivals.old={shots: 1}", "promotion.against.old=-2"], "write -0.02"),
        (["promotion.metric=judge"], "needs evaluation.judge"),
        (["evaluation.judge.endpoint=" + ENDPOINT, "promotion.floors.judge=0.6"], "has no floor"),
        (["evaluation.suites.golden={source: README.md}"], "suites.golden: .*floor"),
        (["evaluation.suites.golden={source: absent.csv, floor: 1}"], "suites.golden.source"),
    ],
)
def test_an_error_names_its_cause(changes, cause):
    with pytest.raises(UserError, match=cause) as error:
        load_config(ROOT / "configs" / "finetune.yaml", changes)
    assert "hush" not in str(error.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("serving.fallback=bog", "Did you mean 'big'"),
        ("evaluation.rivals.big={shots: 2}", "cannot pass requests on to the rival big"),
        ("evaluation.rivals.big.endpoint.served=true", "not a served export"),
        ("answers.type=text", "free text has no calibrated confidence"),
        ("promotion.metric=loss", "loss cannot score a mix"),
        ("promotion.against.big=-0.01", "promotion.against.big .* such as -0.02"),
        ("serving.max_loss=0", "margin of 0\\. .* such as -0.01"),
        ("serving.max_loss=1", "write 0.01"),
        ("serving.api_key_env=sk-hush-hush", "not the key itself"),
    ],
)
def test_a_fallback_that_cannot_work_is_refused(change, cause):
    parameters = {
        "base_model": {"id": "some/model"},
        "answers": {"type": "label"},
        "serving": {"fallback": "big"},
    }
    rival = "evaluation.rivals.big.endpoint=" + ENDPOINT
    load_config(parameters, [rival])
    with pytest.raises(UserError, match=cause):
        load_config(parameters, [rival, change])


def test_a_fallback_cannot_have_the_name_that_the_model_answers_by():
    parameters = {"base_model": {"id": "some/model"}, "answers": {"type": "label"}}
    changes = ["evaluation.rivals.model.endpoint=" + ENDPOINT, "serving.fallback=model"]
    with pytest.raises(UserError, match="Rename that rival"):
        load_config(parameters, changes)
