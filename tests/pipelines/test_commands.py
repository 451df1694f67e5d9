"""The commands, as processes on the real ZenML."""

import csv
import html
import json
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from openai import APIConnectionError, OpenAI

from forks import PACKAGES
from servers import free_port, wait_until
from support import (
    ROOT,
    Project,
    chat,
    check_named,
    check_results,
    colour_rows,
    project_in,
    ran,
    write_rows,
)
from tiny_tokenizers import CHATML

EVALUATION = {"evaluate_tuned", "compare"}
STORED_ARTIFACTS = """
    from zenml.client import Client
    version = Client().get_model_version("colours", 5)
    names = ["dataset", "prompts", "tokenizer", "tokens", "adapter", "report"]
    names += ["base_predictions", "tuned_predictions"]
    print({version.get_artifact(name).materializer.module.split(".")[0] for name in names})
    folder = version.get_artifact("dataset").load().path
    splits = ("train", "validation", "test")
    print(sum((folder / f"{split}.jsonl").read_text().count("\\n") for split in splits))
"""


def page_of(summary):
    return html.unescape(Path(summary["report"]).read_text())


@contextmanager
def serving(project, *options):
    """Yield a function that gives a question's answer and version, and never retries a request."""
    port = free_port()
    server = project.start("serve", "--port", port, *options)
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)

    def is_ready():
        with suppress(APIConnectionError):
            return client.models.list()

    def ask(question):
        reply = client.chat.completions.create(model="gpt-4o", messages=chat(question))
        return reply.choices[0].message.content, reply.trunktune["version"]

    try:
        wait_until(is_ready, "the server")
        yield ask
    finally:
        with suppress(ProcessLookupError):
            server.send_signal(signal.SIGTERM)
        done = server.wait()
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_model_from_first_run_to_rollback(base_model, tmp_path):
    project = project_in(tmp_path, base_model, promotion={"metric": "exact_match"})
    weak = project.summary("--set", "training.max_steps=10")
    assert set(weak["steps"].values()) == {"completed"} and weak["model_version"] == "1"
    assert len(weak["training"]["losses"]) == len(weak["training"]["step_seconds"]) == 10
    assert (weak["training"]["examples"], weak["training"]["processes"]) == (80, 1)
    assert (weak["verdict"]["promoted"], weak["verdict"]["against"]) == (True, "base")
    for words in ("red<|im_end|>", "exact_match", "staging", weak["run_id"]):
        assert words in weak["printed"]

    good = project.summary()
    assert ran(good) == {"finetune", "evaluate_incumbent", *EVALUATION}
    assert good["metrics"]["tuned"]["exact_match"] > 0.9 > good["metrics"]["base"]["exact_match"]
    assert good["metrics"]["incumbent"] == pytest.approx(weak["metrics"]["tuned"])
    assert (good["verdict"]["promoted"], good["verdict"]["against"]) == (True, "version 1")

    again = project.summary()
    assert ran(again) == {"evaluate_incumbent", "compare"}
    assert not again["verdict"]["promoted"] and again["verdict"]["against"] == "version 2"
    assert again["verdict"]["difference"] == 0
    assert check_named(again, "incumbent")["reason"] in again["printed"]
    cached = project.summary()
    assert ran(cached) == set() and "reports/colours-4/report.html" in cached["printed"]
    assert re.search(r"Version 4 .*not promoted", page_of(cached))

    evaluated = project.summary("evaluate", "--no-cache")
    assert evaluated["model_version"] == "2" and evaluated["metrics"]["tuned"] == pytest.approx(
        good["metrics"]["tuned"]
    )
    write_rows(tmp_path / "new.jsonl", colour_rows(20, start=150))
    other = project.summary("evaluate", "--version", "1", "--data", "new.jsonl")
    assert other["verdict"]["against"] == "version 2" and other["metrics"]["constant"]
    assert "20 test items" in other["printed"] and other["verdict"]["seen_items"]
    assert re.search(rf"trained.* {other['verdict']['seen_items']} ", other["printed"])

    write_rows(
        tmp_path / "ask.csv", [{"Question": "item 1 is red"}, {"Question": "item 2 is blue"}]
    )
    lines = project.run("generate", "--input", "ask.csv").stdout.splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == ["red", "blue"]
    assert project.run("generate", input="item 7 is green\n").stdout == "green\n"
    project.run("export", "--output", "out")
    assert json.loads((tmp_path / "out" / "trunktune.json").read_text())["agrees"]
    assert "version 2" in (tmp_path / "out" / "README.md").read_text()

    with serving(project) as ask:
        assert ask("item 7 is green") == ("green", "2")
        project.run("promote", "--version", "1")
        wait_until(lambda: ask("item 7 is green")[1] == "1", "the server to follow the rollback")
    replica = Project(tmp_path / "out", {})
    replica.copies_empty_store = False
    replica.command = lambda *arguments: [*project.program, *map(str, arguments)]
    with serving(replica, "--model", ".") as ask:
        assert ask("item 7 is green") == ("green", "2")
    assert not (replica.folder / "zenml").exists()

    project.run("report", "--version", "2", "--output", "old.html")
    page = (tmp_path / "old.html").read_text()
    assert re.search("Version 2 .*was promoted to staging", page)
    assert re.search("out of service|no longer|not deployed|archived", page)
    copy = project.summary()
    assert copy["model_version"] == "5" and not copy["verdict"]["promoted"]
    assert re.search("version 2.*rolled back", copy["printed"])
    listed = {line.split()[0]: line for line in project.run("versions").stdout.splitlines() if line}
    assert "staging" in listed["1"] and "rolled back" in listed["2"] and "6" not in listed
    assert "'9'" in project.run("evaluate", "--version", "9", status=2).stderr

    assert project.python(STORED_ARTIFACTS).splitlines() == ["{'materializers'}", "160"]
    assert not {file.suffix for file in (tmp_path / "zenml").rglob("*")} & {".pkl", ".bin", ".pt"}


def test_production_is_defended_and_the_gate_tells(base_model, tmp_path):
    project = project_in(tmp_path, base_model, promotion={"metric": "exact_match"})

    def checks(summary):
        for check in summary["verdict"]["checks"]:
            assert check["reason"] in summary["printed"] and check["reason"] in page_of(summary)
        return check_results(summary)

    first = project.summary()
    assert checks(first) == {"base": True, "constant": True} and first["verdict"]["promoted"]
    gated = project.summary("evaluate", "--gate")
    assert gated["verdict"]["checks"] == first["verdict"]["checks"] and ran(gated) == set()
    refused = project.summary("evaluate", "--gate", "--set", "promotion.floors={loss: 0}", status=3)
    assert checks(refused)["floors"] is False

    project.run("promote", "--version", "1", "--stage", "production")
    equal = project.summary("--set", "training.max_steps=61", "--set", "training.start_from=1")
    assert checks(equal) == {"production": False, "base": False, "constant": True}
    assert not equal["verdict"]["promoted"] and equal["metrics"]["production"]["exact_match"] > 0.9
    assert re.search(r"\b2 (model )?versions", page_of(equal))
    assert len(re.findall(r"Evaluating version 1\b", equal["printed"])) == 1
    again = project.summary("evaluate", "--version", "2")
    assert again["verdict"]["checks"] == equal["verdict"]["checks"]


def test_an_export_that_disagrees_stops_the_promotion(base_model, tmp_path):
    """This template never writes the same prompt twice."""
    (tmp_path / "custom.jinja").write_text(
        "{% for _ in range(4) if add_generation_prompt %}{{ '01234' | random }}{% endfor %}"
        + CHATML
    )
    promotion = {"metric": "exact_match", "export_to": "served"}
    project = project_in(
        tmp_path,
        base_model,
        prompt={"template": "custom.jinja"},
        promotion=promotion,
        training={"max_steps": 150},
    )
    summary = project.summary()
    assert [name for name, passed in check_results(summary).items() if not passed] == ["export"]
    assert not summary["verdict"]["promoted"] and not (tmp_path / "served").exists()
    assert check_named(summary, "export")["reason"] in page_of(summary)


def test_a_change_reruns_the_steps_that_it_affects(base_model, tmp_path):
    (tmp_path / "custom.jinja").write_text("{% for m in messages %}{{ m.content }}|{% endfor %}")
    prompt = {"template": "custom.jinja", "input": "${question}", "system": "Pay ${HOME}."}
    project = project_in(tmp_path, base_model, prompt=prompt, training={"max_steps": 1})
    code = tmp_path / "code"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, code / name)
    project.program[1] = shutil.copy(ROOT / "run.py", code)
    first = project.summary()
    assert "Pay ${HOME}.|$item 0 is red|" in first["printed"]
    assert not first["verdict"]["promoted"] and first["verdict"]["against"] == "base"
    everything = ran(first)

    write_rows(tmp_path / "data.csv", colour_rows(161))
    assert ran(project.summary()) == everything - {"load_tokenizer"}
    (tmp_path / "custom.jinja").write_text("{% for m in messages %}{{ m.content }}#{% endfor %}")
    assert ran(project.summary()) >= {"load_tokenizer", "tokenize_prompts", "finetune", *EVALUATION}
    with (code / "trunktune" / "data" / "formats" / "__init__.py").open("a") as file:
        file.write("\n# An edit.\n")
    assert ran(project.summary()) == everything


def test_without_a_test_split_it_trains_and_says_what_it_skips(base_model, tmp_path):
    data = {"test_fraction": 0, "validation_fraction": 0}
    project = project_in(tmp_path, base_model, data=data, training={"max_steps": 2}, promotion={})
    summary = project.summary("--accelerate")
    assert summary["training"]["processes"] == 2 and summary["metrics"] == {}
    assert not summary["verdict"]["promoted"] and "test split" in summary["printed"]


def test_the_report_keeps_users_text_inert(base_model, tmp_path):
    project = project_in(tmp_path, base_model, training={"max_steps": 1})
    rows = [{"question": f"<script>alert({n})</script>", "answer": "=1+1"} for n in range(40)]
    write_rows(tmp_path / "data.csv", rows)
    report = Path(project.summary("--set", "evaluation.metrics=[loss, rougeL]")["report"])
    assert "<script>alert" not in report.read_text() and "&lt;script&gt;" in report.read_text()
    with (report.parent / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert {row["references"] for row in csv.DictReader(file)} == {"'=1+1"}
    line = (report.parent / "predictions.jsonl").read_text().splitlines()[0]
    assert json.loads(line)["references"] == ["=1+1"]


def test_inspect_follows_the_contract(base_model, tmp_path):
    project = project_in(tmp_path, base_model, data={"test_fraction": 0, "validation_fraction": 0})
    project.copies_empty_store = False
    found = json.loads(project.run("inspect", "--json", "--limit", "2").stdout)
    train = found["splits"]["train"]
    assert (train["records"], train["examples"], train["dropped"]) == (160, 160, {"too_long": 0})
    assert train["tree_tokens"] < train["tokens"] * 0.6
    assert [example["target"] for example in found["examples"]] == [
        "red<|im_end|>",
        "green<|im_end|>",
    ]
    assert found["examples"][0]["prompt"].endswith(
        "item 0 is red<|im_end|>\n<|im_start|>assistant\n"
    )
    assert all(len(example["ids"]) == len(example["trained"]) for example in found["examples"])
    assert "⟦red<|im_end|>⟧" in project.run("inspect").stdout
    assert not (tmp_path / "zenml").exists()
    latin = project.environment | {"PYTHONIOENCODING": "latin-1"}
    shown = subprocess.run(project.command("inspect"), env=latin, capture_output=True, check=True)
    assert rb"\u27e6red<|im_end|>\u27e7" in shown.stdout


@pytest.fixture(scope="module")
def weightless(base_model, tmp_path_factory):
    """Return a project whose model has no weights, so a run that loaded them would say so."""
    folder = tmp_path_factory.mktemp("weightless")
    shutil.copytree(base_model, folder / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    return project_in(folder, folder / "model")


@pytest.mark.parametrize(
    ("change", "causes"),
    [
        ("training.max_step=3", ["'max_steps'"]),
        ("evaluation.metrics=[rogue2]", ["'rouge2'"]),
        ("data.source=absent.csv", ["absent.csv"]),
        ("prompt.output={answr}", ["'answr'", "'answer'"]),
        ("prompt.max_length=5", ["max_length"]),
        ("base_model.id=./absent", ["absent", "folder"]),
        ("training.arguments.weight_decai=0.1", ["'weight_decay'"]),
    ],
)
def test_a_users_error_exits_2_before_any_weights_load(weightless, change, causes):
    done = weightless.run("--set", change, status=2)
    assert all(cause in done.stderr for cause in causes), done.stderr
    assert len(done.stderr.splitlines()) <= 3
    assert "Traceback" not in done.stdout + done.stderr


def test_what_training_lacks_shows_before_the_base_model_is_asked(weightless, monkeypatch):
    best = "--set", "training.keep_best=true", "--set", "data.validation_fraction=0"
    assert "validation" in weightless.run(*best, status=2).stderr
    monkeypatch.setitem(weightless.environment, "PET_NNODES", "2")
    sharded = "--set", "training.sharding=fsdp", "--set", "training.processes=2"
    refusal = weightless.run(*sharded, status=2).stderr
    assert "machine" in refusal and "shard" in refusal
