"""`init`, the installed command, and the Python surface."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import openpyxl
import pytest
import yaml
from click.testing import CliRunner

import trunktune
from cli.main import trunktune as command
from support import ROOT, Project, chat, colour_parameters, colour_rows, write_rows
from test_preferences import pairs

SENTENCE = "the shop on the corner sells item {} and is open on every day of the week"


@pytest.fixture
def init(base_model, tmp_path, monkeypatch):
    def run(*arguments):
        arguments = ["init", "--model", str(base_model), *map(str, arguments)]
        printed = CliRunner().invoke(command, arguments, catch_exceptions=False).output
        return trunktune.load_config("finetune.yaml"), printed

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("row", "metric"),
    [
        (lambda n: {"Text": f"item {n}", "Label": "yes", "id": n}, "exact_match"),
        (lambda n: {"input": SENTENCE.format(n), "target": SENTENCE.format(n) + "."}, "gleu"),
        (lambda n: {"question": f"item {n}", "answer": json.dumps({"id": n})}, "json_field_f1"),
        (lambda n: {"messages": chat(f"item {n}", SENTENCE.format(n))}, "rougeL"),
        (lambda n: {"instruction": f"item {n}", "output": SENTENCE.format(n) * 5}, "loss"),
        (lambda n: pairs(1, n)[0], "preference_accuracy"),
        (lambda n: {"text": SENTENCE.format(n)}, "loss"),
    ],
)
def test_init_chooses_a_length_a_metric_and_a_test_split(init, tmp_path, row, metric):
    config, _ = init("--data", write_rows(tmp_path / "data.jsonl", list(map(row, range(160)))))
    assert config.promotion.metric == config.evaluation.metrics[0] == metric
    data = trunktune.prepare(config)
    assert not any(sum(split["dropped"].values()) for split in data.counts.values())
    assert data.counts["test"]["records"] >= 30
    assert config.prompt.max_length < 1.1 * data.tokens.facts["lengths"][-1]["to"] + 80


def test_init_asks_where_the_columns_are_ambiguous(init, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Tickets of May"], [], ["Subject", "Body text", "Team", "Date"]]:
        book.active.append(row)
    for number in range(50):
        book.active.append([f"Case {number}", "It is broken", "Repairs", "2026-05-01"])
    book.save(tmp_path / "tickets.xlsx")
    with pytest.raises(trunktune.UserError, match=r"'Subject', 'Body text'.*--input"):
        init("--data", "tickets.xlsx")
    columns = ("--input", "subject", "--input", "body text", "--output", "team")
    config, printed = init("--data", "tickets.xlsx", *columns)
    assert config.prompt.input == "Subject: {Subject}\nBody text: {Body text}"
    assert "leaves out the columns ['Date']" in printed
    assert "too small for a verdict" in printed and "rows, and has 50" in printed
    with pytest.raises(trunktune.UserError, match="exists"):
        init("--data", "tickets.xlsx", *columns)


def test_init_without_data_copies_the_default_and_its_sample(init, tmp_path):
    config, _ = init()
    assert config.data.source == str(tmp_path / "samples" / "games")
    assert "meaning_representation" in (tmp_path / "samples" / "games" / "train.csv").read_text()


OUTSIDE_STEP = """
import csv
from zenml import step
import trunktune

@step
def clean(source: str) -> str:
    rows = [row for row in csv.reader(open(source)) if "junk" not in row]
    csv.writer(open("clean.csv", "w", newline="")).writerows(rows)
    return "clean.csv"

@step
def tune(source: str, parameters: dict) -> bool:
    config = trunktune.load_config(parameters, [f"data.source={source}"])
    data = trunktune.prepare(config)
    assert sum(split["records"] for split in data.counts.values()) == 160
    return trunktune.evaluate(trunktune.train(data, "model"), data).better
"""
OUTSIDE_RUN = """
import json, sys
from zenml import pipeline
from steps.own import clean, tune
import trunktune

@pipeline
def own(parameters: dict):
    tune(clean("dirty.csv"), parameters)

better = own(json.loads(sys.argv[1])).steps["tune"].output.load()
print(better, trunktune.Model("model").answer([{"question": "item 4 is green"}]))
"""


def environment_with(folder, requirement):
    """A new environment that borrows this one's libraries, but not its view of the checkout."""
    venv.create(folder)
    python = folder / "bin" / "python"
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [python, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--ignore-installed", requirement], check=True, cwd=folder)
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"trunktune", "borrowed.pth"}
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository") / "trunktune"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)
    return folder


def test_three_commands_from_a_wheel_open_what_a_checkout_stored(base_model, repository, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=repository, check=True)
    installed = [str(environment_with(tmp_path / "env", *tmp_path.glob("*.whl")) / "trunktune")]
    write_rows(tmp_path / "colours.csv", colour_rows())
    project = Project(tmp_path, {})
    project.config.unlink()
    checkout, project.program = project.program, installed
    project.run("init", "--data", "colours.csv", "--model", base_model)
    assert (
        yaml.safe_load(project.config.read_text())["parameters"]["data"]["source"] == "colours.csv"
    )

    project.program = checkout
    faster = ("--set", "training.learning_rate=1e-2", "--set", "training.epochs=4")
    assert project.summary(*faster)["verdict"]["promoted"]
    project.program = installed
    assert project.summary(*faster)["steps"]["finetune"] == "cached"
    assert "version 1" in project.run("export", "--output", "model").stdout


def test_an_outside_zenml_project_uses_the_surface(base_model, repository, tmp_path):
    programs = environment_with(tmp_path / "env", f"git+{repository.as_uri()}")
    (tmp_path / "steps").mkdir()
    for name, text in {
        "steps/__init__.py": "",
        "steps/own.py": OUTSIDE_STEP,
        "run.py": OUTSIDE_RUN,
    }.items():
        (tmp_path / name).write_text(text)
    write_rows(tmp_path / "dirty.csv", [*colour_rows(), {"question": "junk", "answer": "junk"}])
    environment = Project(tmp_path, {}).environment | {"ZENML_ANALYTICS_OPT_IN": "false"}

    def printed(*arguments):
        done = subprocess.run(
            arguments, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    parameters = json.dumps(colour_parameters(base_model, "dirty.csv"))
    assert printed(programs / "python", "run.py", parameters).splitlines()[-1] == "True ['green']"
    bundled = ("--config", "finetune.yaml", "--set", f"base_model.id={base_model}")
    bundled += ("--set", "prompt.max_length=1024")
    found = json.loads(printed(programs / "trunktune", "inspect", "--json", *bundled))
    assert sum(split["records"] for split in found["splits"].values()) == 800
