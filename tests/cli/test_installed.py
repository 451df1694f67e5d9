"""The installed command, which follows the tutorial, and the Python surface in another project."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv

import pytest
import yaml

from forks import Script, run_script
from servers import free_port, is_listening, wait_until
from support import (
    ROOT,
    Project,
    colour_parameters,
    colour_rows,
    copy_empty_store,
    merged,
    write_rows,
)

pytestmark = pytest.mark.slow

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
from steps.tuning import clean, tune
import trunktune

@pipeline
def cleaning_and_tuning(parameters: dict):
    tune(clean("dirty.csv"), parameters)

better = cleaning_and_tuning(json.loads(sys.argv[1])).steps["tune"].output.load()
print(better, trunktune.Model("model").answer([{"question": "item 4 is green"}]))
"""


def environment_with(folder, requirement):
    """Make an environment that borrows this one's libraries, but not its view of the checkout."""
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


def tutorial_blocks(language):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


def tutorial_commands(base_model):
    """Return the arguments of the tutorial's commands, with a tiny model in place of its own."""
    lines = "".join(tutorial_blocks("bash")).replace("\\\n", " ").splitlines()
    commands = [shlex.split(re.sub(r"HuggingFaceTB/\S+", str(base_model), line)) for line in lines]
    assert {words[0] for words in commands} == {"trunktune"}
    return [words[1:] for words in commands]


def test_the_tutorial_works_from_a_wheel_and_a_checkout_opens_what_it_stored(
    base_model, repository, tmp_path, capsys
):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=repository, check=True)
    installed = environment_with(tmp_path / "env", *tmp_path.glob("*.whl")) / "trunktune"
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    folder = tmp_path / "work"
    copy_empty_store(folder / "zenml")
    project = Project(folder, {})
    # A fork saves the libraries' start, and the path makes it import trunktune from the wheel.
    environment = project.environment | {"PYTHONPATH": str(packages)}
    probe = tmp_path / "probe.py"
    probe.write_text("import trunktune; print(trunktune.__file__)")
    assert run_script([probe], folder, environment).stdout.startswith(str(packages))

    def printed(*arguments):
        done = run_script([installed, *arguments], folder, environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    example, init, inspect, train, serve, export = tutorial_commands(base_model)
    printed(*example)
    (shown_config,) = map(yaml.safe_load, tutorial_blocks("yaml"))
    printed(*init)
    project.config = folder / init[-1]
    expected = merged(shown_config["parameters"], {"base_model": {"id": str(base_model)}})
    written = yaml.safe_load(project.config.read_text())["parameters"]
    assert merged(written, {"prompt": {"max_length": expected["prompt"]["max_length"]}}) == expected
    assert "trained tokens" in printed(*inspect)

    brief = ("--set", "training.max_steps=4")
    check_names = re.compile(r"^(?:passed|FAILED)  (\w+):", re.MULTILINE)
    shown_checks = set(check_names.findall("".join(tutorial_blocks("text"))))
    assert shown_checks and set(check_names.findall(printed(*train, *brief))) == shown_checks
    assert project.summary(*brief)["steps"]["finetune"] == "cached"
    project.run("promote", "--version", "1")  # A tiny random model cannot earn its promotion.

    port = free_port()
    server = Script([installed, *serve, "--port", port], folder, environment)
    try:
        wait_until(lambda: is_listening(port), "the server")
        (client_code,) = tutorial_blocks("python")
        exec(client_code.replace(":8000", f":{port}"), {})
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait()
    replies = capsys.readouterr().out.splitlines()
    assert len(replies) == 3
    for reply in replies:
        assert re.match(r"(account|billing|delivery|repairs) +0\.\d\d ", reply)

    printed(*export)
    assert json.loads((folder / export[-1] / "trunktune.json").read_text())["version"] == "1"


def test_an_outside_zenml_project_uses_the_surface(base_model, repository, tmp_path):
    programs = environment_with(tmp_path / "env", f"git+{repository.as_uri()}")
    (tmp_path / "steps").mkdir()
    for name, text in {
        "steps/__init__.py": "",
        "steps/tuning.py": OUTSIDE_STEP,
        "run.py": OUTSIDE_RUN,
    }.items():
        (tmp_path / name).write_text(text)
    write_rows(tmp_path / "dirty.csv", [*colour_rows(), {"question": "junk", "answer": "junk"}])
    copy_empty_store(tmp_path / "zenml")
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
