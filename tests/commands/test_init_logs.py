"""`init` on API logs, and the server's handling of the requests that they hold."""

import json
import re

import pytest
from click.testing import CliRunner

import api_logs as logs
import trunktune
from api_logs import SYSTEM, at, openai_entry, write_log
from cli.main import trunktune as command
from trunktune.errors import UserError


@pytest.fixture
def init(base_model, tmp_path, monkeypatch):
    def run(entries, *arguments):
        write_log(tmp_path / "logs" / "week1.jsonl", entries)
        arguments = ["init", "--model", str(base_model), "--data", "logs", *arguments]
        return CliRunner().invoke(command, arguments, catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    return run


def entries(answer_for, count=150, **request):
    return [openai_entry(f"item {n}", answer_for(n), at(hours=n), **request) for n in range(count)]


def test_init_drops_the_instructions_of_labels_and_keeps_them_for_a_rival(init, tmp_path):
    labelled = entries(lambda n: ["red", "blue"][n % 2], examples=[("a rose", "red")])
    printed = init([logs.failed_entry("lost", examples=[("a rose", "red")]), *labelled])
    assert "left out 1 record whose request failed" in printed
    assert "A fallback needs a confidence" in printed and "trunktune serve" in printed
    config = trunktune.load_config("finetune.yaml")
    assert (config.answers.type, config.data.drop) == ("label", ["system", "history"])
    assert (config.data.time_column, config.data.test_fraction) == ("timestamp", 0.2)
    tested = list(trunktune.prepare(config).prompts.conversations("test"))
    assert [chat.messages[0].content for chat in tested] == [f"item {n}" for n in range(120, 150)]

    path = tmp_path / "finetune.yaml"
    path.write_text(re.sub(r"(?m)^( +)# (?=  |serving)", r"\1", path.read_text()))
    config = trunktune.load_config(path)
    rival = config.evaluation.rivals[config.serving.fallback]
    assert rival.system == f"{SYSTEM}\n\nExamples:\nUser: a rose\nAssistant: red"
    assert rival.endpoint.model == logs.SNAPSHOT
    assert config.serving.log == str(tmp_path / "logs" / "served")

    path.write_text(path.read_text().replace("type: label", "type: text"))
    with pytest.raises(UserError, match=r"data\.drop needs labels or JSON"):
        trunktune.load_config(path)


def test_a_log_gets_the_validation_records_that_its_fallback_needs(init):
    printed = init(entries(lambda n: ["red", "blue"][n % 2], 593))
    assert "148 for validation" in printed and "needs a confidence" not in printed


@pytest.mark.parametrize(
    ("answer_for", "answer_type", "drop"),
    [
        (lambda n: json.dumps({"id": n}), "json", ["system"]),
        (lambda n: f"the shop sells item {n} every day", "text", None),
    ],
)
def test_only_constrained_answers_lose_their_system_prompt(init, answer_for, answer_type, drop):
    init(entries(answer_for, 30))
    config = trunktune.load_config("finetune.yaml")
    assert (config.answers.type, config.data.drop) == (answer_type, drop)


GEMINI = {"request": "Hi", "response": {"candidates": [], "usageMetadata": {}}}


@pytest.mark.parametrize(
    ("entry", "arguments", "message"),
    [
        (openai_entry("q", "a"), ["--output", "response"], "is an API log"),
        (GEMINI, [], "an API's whole response"),
        (logs.batch_input("1", "q"), [], "left out 1 record with no reply"),
    ],
)
def test_init_writes_no_config_that_learns_an_envelope(init, tmp_path, entry, arguments, message):
    with pytest.raises(UserError, match=message):
        init([entry], *arguments)
    assert not (tmp_path / "finetune.yaml").exists()
