"""A model that is trained from a log: its report, its suites, its audit and its requests."""

import html

import pytest

import trunktune
from api_logs import MODEL, SNAPSHOT, at, chat_request, openai_entry, served_entry, write_log
from reading import read
from support import write_rows
from trunktune.commands.audit.suspects import audit_data
from trunktune.commands.serve.chat_questions import chat_question
from trunktune.evaluation.logged_answers import LoggedAnswers
from trunktune.flow.derived import rival_prices

SHOTS = {"examples": [("a rose", "red")]}


@pytest.fixture(scope="module")
def data(base_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    entries = [
        openai_entry(f"item {n}", ["red", "blue"][n % 2], at(hours=n), **SHOTS) for n in range(40)
    ]
    write_log(folder / "logs/week1.jsonl", [*entries, openai_entry("item 0", "blue", at(days=-1))])
    write_log(folder / "logs/served/day.jsonl", [served_entry("own", "red", time=at(days=1))])
    suite = write_log(folder / "suite.jsonl", [openai_entry("golden", "red", **SHOTS)])
    fixes = write_rows(folder / "fixes.csv", [{"prompt": "item 39", "answer": "red"}])
    parameters = {
        "base_model": {"id": str(base_model), "precision": "float32"},
        "data": {
            "source": str(folder / "logs"),
            "drop": ["system", "history"],
            "time_column": "timestamp",
            "corrections": str(fixes),
        },
        "answers": {"type": "label"},
        "training": {"max_steps": 1},
        "evaluation": {"suites": {"golden": {"source": str(suite), "floor": 0}}},
    }
    return trunktune.prepare(trunktune.load_config(parameters))


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return trunktune.train(data, tmp_path_factory.mktemp("model"))


def test_the_report_says_whose_answers_the_score_agrees_with(model, data):
    page = html.unescape(trunktune.evaluate(model, data).report)
    assert (
        f"3 of the test answers are logged replies, so the score is agreement with {MODEL}" in page
    )
    assert "1 of the 4 is a person's correction." in page
    assert "took 400 prompt tokens and 3 answer tokens on average." in page


def test_the_bill_is_the_logged_usage_at_the_price_of_the_rival_with_that_model(data):
    price = {"input": 2, "output": 8}
    rival = {"endpoint": {"url": "http://localhost:8080/v1", "model": MODEL, "price": price}}
    parameters = data.config.model_dump(exclude_unset=True)
    config = trunktune.load_config(parameters | {"evaluation": {"rivals": {"api": rival}}})
    usage = {"items": 1, "models": {}, "corrected": 0, "prompt_tokens": 400, "answer_tokens": 3}
    bills = [
        LoggedAnswers(billed_model=name, **usage).priced(rival_prices(config)).bill
        for name in (SNAPSHOT, "api", f"{MODEL}-audio")
    ]
    assert bills == [824, 824, None]


def test_the_unchanged_request_and_a_suite_get_the_trained_prompt(model, data):
    served = chat_question(chat_request("golden", **SHOTS), model.stored.manifest)
    (case,) = data.suites["golden"].conversations("test")
    assert served.history == [{"role": "user", "content": "golden"}]
    assert [message.content for message in case.messages] == ["golden", "red"]


def test_audits_list_of_a_logs_suspects_corrects_that_log(data, tmp_path):
    suspect = next(row for row in audit_data(data.config).suspects if row["prompt"] == "item 0")
    fixes = write_rows(tmp_path / "fixes.csv", [suspect | {"answer": "green"}])
    chats = read(data.config.data.source, drop=["system", "history"], corrections=str(fixes))
    assert [chat[1][1] for chat in chats if chat[0][1] == "item 0"] == ["green", "green"]
