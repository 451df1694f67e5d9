"""A suite holds cases that must keep working."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import trunktune
from outcomes import results
from parcels import Depot, parcel_rows
from support import chat, write_rows
from trunktune.config import EvaluationSettings, PatternConfig, SourceConfig, SuiteRule
from trunktune.contenders.contender import BASE, CANDIDATE, INCUMBENT
from trunktune.evaluation.suites import check_suite
from trunktune.flow.jobs import Job, Suite
from trunktune.flow.run_job import JobInputs, run_jobs
from trunktune.flow.suite_cases import load_suite
from trunktune.models.stored import DeployedModel

pytestmark = pytest.mark.slow

NO_TABLE = {"input": None, "output": None}


@pytest.fixture(scope="module")
def depot(base_model, tmp_path_factory):
    depot = Depot(base_model, tmp_path_factory.mktemp("suites"))
    depot.tuned = trunktune.Model(depot.model().path)
    return depot


def evaluate_with_suite(depot, rows, suffix="csv", **rule):
    source = write_rows(next(depot.folders) / f"golden.{suffix}", rows)
    data = depot.data(
        evaluation={"suites": {"golden": {"source": str(source), **rule}}, "max_examples": 40}
    )
    result = trunktune.evaluate(depot.tuned, data)
    assert result.checks[-1]["name"] == "golden" and result.checks[-1]["passed"] == result.better
    return result


def suite_scores(depot, model, rows, metric, incumbent=None):
    """Run the jobs of a suite that has a `max_drop`, and return each contender's scores."""
    source = SourceConfig(source=str(write_rows(next(depot.folders) / "cases.jsonl", rows)))
    cases = load_suite("cases", source, metric, PatternConfig(), None)
    suite = Suite(name="cases", rule=SuiteRule(metric=metric, max_drop=0.1))
    deployed = {INCUMBENT: DeployedModel("1", incumbent)} if incumbent else {}
    inputs = JobInputs(cases, EvaluationSettings(), candidate=model, deployed=deployed)
    jobs = [Job(step="suite", contender=each, suite=suite) for each in (CANDIDATE, BASE, *deployed)]
    manifests = [predictions.manifest for predictions in run_jobs(jobs, inputs)]
    return {manifest.contender: manifest.scores for manifest in manifests}


def test_a_floor_holds_for_any_size_and_names_what_broke_or_was_trained(depot):
    assert evaluate_with_suite(depot, parcel_rows([301]), floor=1).better
    rows = [*parcel_rows([3, *range(300, 350)]), {"q": "parcel 7 is odd", "a": "a camel"}]
    result = evaluate_with_suite(depot, rows, floor=1)
    assert not result.better and result.reason.startswith(
        "1 of 52 golden cases is wrong (golden.csv, row 53). Its exact_match of 98.1% misses the "
        "suite's floor of 100%."
    )
    assert "1 case (golden.csv, row 2) had a prompt that was trained on" in result.reason
    assert "a camel" in result.report and evaluate_with_suite(depot, rows, floor=0.9).better


def test_forgetting_is_a_rise_in_loss_over_the_base_model(depot, base_model):
    messages = chat("Hello there", "Good morning to you")
    tokenizer = AutoTokenizer.from_pretrained(base_model)
    model = AutoModelForCausalLM.from_pretrained(base_model)
    prompt = tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True)["input_ids"]
    answer = tokenizer.encode(messages[1]["content"] + "<|im_end|>", add_special_tokens=False)
    loss = model(
        torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])
    ).loss
    result = evaluate_with_suite(
        depot, [{"messages": messages}], "jsonl", metric="loss", max_drop=0.05
    )
    assert not result.better and f"worse than the {loss:.3f} of the base model" in result.reason
    assert evaluate_with_suite(
        depot, [{"messages": messages}], "jsonl", metric="loss", max_drop=5
    ).better


def test_a_case_without_an_answer_is_refused(depot):
    with pytest.raises(trunktune.UserError, match=r"suites\.golden: 1 of its cases lack"):
        evaluate_with_suite(depot, [*parcel_rows([301]), {"q": "parcel 7", "a": ""}], floor=1)


def test_for_a_loss_the_base_model_is_not_told_the_labels(depot):
    typed = depot.model(answers={"type": "label"}, training={"max_steps": 1})
    cases = [{"messages": chat("Hello there", "Good morning to you")}]
    plain = suite_scores(depot, depot.tuned.stored, cases, "loss")
    labelled = suite_scores(depot, typed, cases, "loss")
    assert plain[BASE] == labelled[BASE] != {}


@pytest.mark.parametrize("opening", [[{"role": "system", "content": "You route parcels."}], []])
def test_a_deployed_version_is_asked_as_the_candidate_is(depot, opening):
    lead = "" if opening else "Route this very parcel: "
    rows = [
        {"messages": opening + chat(lead + row["q"], row["a"])} for row in parcel_rows(range(8))
    ]
    model = depot.model(rows, rows, suffix="jsonl", prompt=NO_TABLE, training={"max_steps": 1})
    cases = [{"messages": chat(text, "Good morning")} for text in ("Hello there", "Who is it?")]
    scores = suite_scores(depot, model, cases, "loss", incumbent=model)
    assert scores[INCUMBENT] == scores[CANDIDATE] != {}


def test_a_case_that_would_have_no_weight_is_refused(depot):
    rows = [{"q": "one", "a": '{"x": 1}'}, {"q": "two", "a": "{'x': 2}"}]
    with pytest.raises(trunktune.UserError, match=r"row 3: .*JSON"):
        evaluate_with_suite(depot, rows, metric="json_match", floor=1)


@pytest.mark.parametrize(
    "cases",
    [
        [{"prompt": "parcel 302 is heavy", "completion": "jet", "label": False}],
        [{"messages": chat("parcel 302 is heavy", "jet"), "deleted": True}],
        [{"prompt": "parcel 302 is heavy", "completion": answer} for answer in ("van", "jet")],
    ],
    ids=["label", "deleted", "shared question"],
)
def test_no_failing_case_vanishes(depot, cases):
    passing = {"prompt": "parcel 301 is light", "completion": "bike", "label": True}
    if "messages" in cases[0]:
        passing = {"messages": chat("parcel 301 is light", "bike")}
    result = evaluate_with_suite(depot, [passing, *cases], "jsonl", floor=1)
    assert not result.better and f"{len(cases) + 1}). Its exact_match" in result.reason


def test_a_case_that_the_metric_gives_no_weight_fails_the_suite(depot):
    rows = [{"q": "parcel 301 is light", "a": "{}"}, {"q": "parcel 302 is heavy", "a": "van"}]
    result = evaluate_with_suite(depot, rows, metric="json_valid", floor=0)
    assert not result.better and "row 3" in result.reason


@pytest.mark.parametrize(
    ("new_cases", "better"),
    [([], False), ([{"q": "parcel 7 is odd", "a": "a camel"}], False), (parcel_rows([301]), True)],
)
def test_cases_that_were_trained_on_cannot_make_a_suite_pass(depot, new_cases, better):
    trained = [case.rows[0] for case in depot.data().prompts.conversations("train")][:20]
    result = evaluate_with_suite(depot, trained + new_cases, floor=0.9)
    assert result.better == better and "trained on" in result.checks[-1]["reason"]


@pytest.mark.parametrize("obstacle", ["another tokenizer", "one case not asked"])
def test_a_suite_that_cannot_be_compared_fails(obstacle):
    def on_suite(contender, unasked=0, **fields):
        found = results(contender.name, {"loss": [1] * 20}, unasked=unasked)
        rule = SuiteRule(metric="loss", max_drop=0.1)
        fields |= {"contender": contender, "name": "cases", "suite": rule, "scores": {"loss": 1}}
        return replace(found, manifest=found.manifest.model_copy(update=fields))

    fields = {"vocabulary": "other"} if obstacle == "another tokenizer" else {"unasked": 1}
    assert check_suite(on_suite(CANDIDATE), [on_suite(BASE), on_suite(INCUMBENT)]).passed
    found = check_suite(on_suite(CANDIDATE), [on_suite(BASE), on_suite(INCUMBENT, **fields)])
    assert not found.passed and "cannot be compared with incumbent" in found.reason
