"""Open with today's code what each release stored, and keep what it promised.

A release is taken from git and run, so nothing here is a copy that could be brought up to date.
Today's side keeps to the public surface, and to keys, numbers, stages and exit statuses.
One process holds the release's code, and a second one holds today's.
"""

import ast
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from endpoints import judged_texts, last_text, scripted_endpoint
from forks import worker_process
from llama_cpp import llama_server
from releases import release_programs as programs
from support import COLOURS, ROOT, chat, colour_rows, copy_empty_store, write_rows

# Each release, with its module that uploads files. Add new ones at the end, and never remove one.
RELEASES = {"6b4ada5": "steps.uploads", "9120280": "zenml_glue.uploads"}
NEWEST = list(RELEASES)[-1]

PYTHON_NAMES = Path(__file__).with_name("python_names.py")
ARTIFACTS = {
    *("dataset", "traits", "prompts", "tokenizer", "tokens", "adapter", "starting_adapter"),
    *("base_predictions", "tuned_predictions", "incumbent_predictions"),
    *("incumbent", "report", "verdict", "upload"),
}
NEWER_ARTIFACTS = {"rival_predictions", "suite_predictions", "cases", "slices", "judgements"}
QUESTIONS = [{"question": f"item 500 is {colour}"} for colour in COLOURS]
WEAK = ("--set", "training.max_steps=10", "--set", "promotion.metric=loss")


class Code:
    """One tree's code, at work in a user's folder and its ZenML store."""

    def __init__(self, tree, folder, worker, output, errors):
        self.tree = tree
        self.folder = folder
        self._worker = worker
        self._output = output
        self._errors = errors

    def call(self, function, *arguments):
        """Return what a function of release_programs.py returns."""
        return self._worker.submit(programs.call_in_tree, self.tree, function, arguments).result()

    def run(self, *arguments, config="colours.yaml", status=0, runner=programs.run_program):
        """Run a command, and return what it prints."""
        self._output.write_text("")
        self._errors.write_text("")
        found = self.call(runner, self.tree / "run.py", *arguments, "--config", config)
        printed = self._output.read_text()
        assert found == status, printed + self._errors.read_text()
        return printed

    def summary(self, *arguments, **options):
        self.run(*arguments, "--summary", "summary.json", **options)
        return json.loads((self.folder / "summary.json").read_text())

    def generate(self, *arguments, **options):
        printed = self.run("generate", "--input", "questions.csv", *arguments, **options)
        return [json.loads(line) for line in printed.splitlines()]


@contextmanager
def code_of(tree, folder):
    environment = os.environ | {
        "PYTHONPATH": str(tree),
        "ZENML_CONFIG_PATH": str(folder / "zenml"),
        "ZENML_ANALYTICS_OPT_IN": "false",
        "OMP_NUM_THREADS": "1",
        "COLUMNS": "200",
    }
    streams = [folder.parent / f"{tree.name}.{name}" for name in ("output", "errors")]
    with worker_process(folder, environment, *streams) as worker:
        yield Code(tree.resolve(), folder, worker, *streams)


def read_from_git(commit, *command):
    git = ["git", "-C", ROOT]
    if not shutil.which("git"):
        pytest.skip(f"The release {commit} is taken from git, which is not installed.")
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        pytest.skip(f"The release {commit} is not in this checkout's git history.")
    return subprocess.check_output([*git, *command])


@pytest.fixture
def release(commit, tmp_path, folder):
    with tarfile.open(fileobj=io.BytesIO(read_from_git(commit, "archive", commit))) as files:
        files.extractall(tmp_path / commit, filter="data")
    with code_of(tmp_path / commit, folder) as code:
        yield code


@pytest.fixture
def today(folder):
    with code_of(ROOT, folder) as code:
        yield code


@pytest.fixture
def endpoint():
    """Yield a server that is a perfect rival, and a judge who always sees a tie."""

    def reply(request):
        return "tie" if judged_texts(request) else last_text(request).split()[-1]

    with scripted_endpoint(reply) as server:
        yield server


@pytest.fixture
def folder(tmp_path, base_model, endpoint):
    """Return a user's folder. Its configs are written out here, since releases must read them."""
    folder = tmp_path / "user"
    copy_empty_store(folder / "zenml")
    write_rows(folder / "colours.csv", colour_rows())
    write_rows(folder / "questions.csv", QUESTIONS)
    # A question of chats.jsonl may have been trained on under its own system text or another.
    write_rows(folder / "earlier.jsonl", chats(range(0, 60, 2), "Be brief."))
    write_rows(folder / "chats.jsonl", chats(range(60), "Be brief.", "Name the colour.", None))
    labels = [row | {"channel": "ab"[number % 2]} for number, row in enumerate(colour_rows(300))]
    write_rows(folder / "labels.csv", labels)
    write_rows(folder / "golden.csv", colour_rows(3, start=600))
    objects = [row | {"answer": json.dumps({"colour": row["answer"]})} for row in colour_rows()]
    write_rows(folder / "objects.csv", objects)

    shared = {
        "base_model": {"id": str(base_model), "precision": "float32"},
        "evaluation": {"metrics": ["exact_match", "loss"], "max_new_tokens": 8},
    }
    table = {
        "prompt": {"system": "Name the colour.", "input": "{question}", "output": "{answer}"},
        "training": {"max_steps": 60, "learning_rate": 1e-2, "validation_records": 4},
    }
    colours = {
        "data": {"source": "colours.csv", "test_fraction": 0.3},
        "promotion": {"metric": "exact_match", "stage": "staging"},
    }
    talk = {
        "data": {"source": "chats.jsonl", "test_fraction": 0.3, "validation_fraction": 0.1},
        "training": {"max_steps": 1},
    }
    label_answers = {
        # Confidence is calibrated only with 100 validation records or more.
        "data": {"source": "labels.csv", "test_fraction": 0.15, "validation_fraction": 0.45},
        "answers": {"type": "label"},
        "evaluation": {
            "rivals": {"words": {"tfidf": True}, "big": {"endpoint": endpoint.config}},
            "suites": {"golden": {"source": "golden.csv", "floor": 1, "max_drop": 0}},
            "slice_by": ["channel"],
            "judge": {"endpoint": endpoint.config},
        },
        "promotion": {"metric": "accuracy", "against": {"words": -0.3}},
    }
    json_answers = {
        "data": {"source": "objects.csv", "test_fraction": 0.3},
        "answers": {"type": "json"},
        "evaluation": {},
    }
    configs = {
        "colours": table | colours,
        "chats": talk,
        "labels": table | label_answers,
        "objects": table | json_answers,
    }
    for name, parameters in configs.items():
        document = {"model": {"name": name}, "parameters": shared | parameters}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(document))
    return folder


def chats(numbers, *systems):
    """Return a chat for each number and system text. Every third has two rounds."""
    records = []
    for number in numbers:
        colour = COLOURS[number % 3]
        texts = [f"item {number} is {colour}", colour]
        if number % 3 == 0:
            texts += ["again", colour]
        records += [{"messages": chat(*texts, system=system)} for system in systems]
    return records


@pytest.mark.parametrize("commit", [NEWEST])
def test_todays_code_carries_on_the_work_of_the_newest_release(commit, release, today, endpoint):
    """This is one test, because the store holds absolute paths and so cannot be copied."""
    old = store_text_models(release, commit)
    store_typed_models(release, old)
    list_store(release, old)
    assert artifact_names(old) >= NEWER_ARTIFACTS
    assert {"steps.trials.evaluate_trial", "pipelines.trial.trial_pipeline"} <= set(old.kinds)

    check_stored_data(today, old)
    check_label_model(today, old, endpoint)
    check_json_model(today, old)
    check_gguf_export(today, old)
    check_export_is_replaced(today, old)
    check_stages(today, old)
    assert today.call(programs.run_program, PYTHON_NAMES) == 0
    check_import_paths(today, old)


@pytest.mark.parametrize("commit", list(RELEASES)[:-1])
def test_todays_code_opens_what_an_older_release_stored(commit, release, today):
    old = store_text_models(release, commit)
    list_store(release, old)
    check_stored_data(today, old)
    check_import_paths(today, old)


@pytest.mark.parametrize("commit", RELEASES)
def test_our_program_uses_every_python_name_of_a_release(commit):
    """The test of the newest release runs that program."""
    page = read_from_git(commit, "show", f"{commit}:docs/python.md").decode()
    table = "".join(line for line in page.splitlines() if line.startswith("|"))
    spans = [span for span in re.findall(r"`(.+?)`", table) if not span.startswith("--")]
    documented = set(re.findall(r"[A-Za-z_]\w*", " ".join(spans))) - {"None"}
    assert {"load_config", "base_scores", "max_new_tokens"} <= documented
    used = {
        getattr(node, field, None)
        for node in ast.walk(ast.parse(PYTHON_NAMES.read_text()))
        for field in ("attr", "arg", "value")
    }
    assert not documented - used


def store_text_models(release, commit):
    """Version 1 is weak, 2 has learned the task and is deployed, and 3 was interrupted."""
    old = SimpleNamespace(weak=release.summary(*WEAK), good=release.summary())
    assert old.good["verdict"]["promoted"] and old.good["metrics"]["tuned"]["exact_match"] > 0.9
    old.evaluated = release.summary("evaluate")
    old.inspected = json.loads(release.run("inspect", "--json"))
    release.run("export", "--output", "old-export")
    release.run("export", "--output", "old-adapter", "--adapter-only")
    release.call(programs.train_folder, "colours.yaml", [], "old-model")
    release.call(programs.upload_data, "colours.yaml", RELEASES[commit])

    earlier = ["data.source=earlier.jsonl", "data.test_fraction=0", "data.validation_fraction=0"]
    release.call(programs.train_folder, "chats.yaml", earlier, "old-chat-model")
    old.chats = run_on_chats(release)

    frequent_checkpoints = ("--set", "training.checkpoint_steps=20")
    release.run(*frequent_checkpoints, status=1, runner=programs.run_until_interrupted)
    manifests = release.folder.glob(programs.CHECKPOINT_MANIFESTS)
    old.checkpoint = sorted((manifest.parent for manifest in manifests), key=step_of)[-2]

    old.configs = release.tree / "configs"
    old.config_values = release.call(programs.config_values, old.configs)
    return old


def store_typed_models(release, old):
    """Store a JSON model, and a label model with rivals, a suite, a judge and a GGUF export."""
    old.labels = release.summary(config="labels.yaml")
    assert old.labels["verdict"]["promoted"]
    old.label_answers = release.generate(config="labels.yaml")
    release.run("export", "--format", "gguf", "--output", "old-gguf", config="labels.yaml")
    old.objects = release.summary(config="objects.yaml")
    old.json_answers = release.generate(config="objects.yaml")


def list_store(release, old):
    old.kinds = release.call(programs.kinds_of, release.call(programs.storable_paths))
    old.artifacts = release.call(programs.load_artifacts)


def artifact_names(old):
    return {re.split("[ -]", name)[0] for name in old.artifacts}


def check_stored_data(today, old):
    check_commands(today, old)
    check_artifacts(today, old)
    check_folders(today, old)
    check_checkpoint(today, old)
    check_chats(today, old)
    assert "finetune.yaml" in old.config_values
    assert today.call(programs.config_values, old.configs) == old.config_values


def check_commands(today, old):
    assert_keys_remain(json.loads(today.run("inspect", "--json")), old.inspected)

    rows = {line.split()[0]: line for line in today.run("versions").splitlines() if line.strip()}
    assert {"1", "2", "3"} <= set(rows) and "staging" in rows["2"]
    assert f"{old.good['metrics']['tuned']['exact_match']:.1%}" in rows["2"]

    assert tuple(answer["prediction"] for answer in today.generate("--version", "2")) == COLOURS

    evaluated = today.summary("evaluate", "--no-cache")
    assert evaluated["model_version"] == "2"
    assert_same_scores(evaluated["metrics"]["tuned"], old.good)
    assert_keys_remain(evaluated, old.evaluated)


def check_artifacts(today, old):
    assert artifact_names(old) >= ARTIFACTS
    loaded = today.call(programs.load_artifacts)
    for name, content in old.artifacts.items():
        assert content and {key: loaded[name][key] for key in content} == content, name

    stored = today.call(programs.artifact_folder, "colours", "staging", "adapter")
    assert tuple(today.call(programs.answer, stored, QUESTIONS)) == COLOURS


def check_folders(today, old):
    """The model's folder and both exports hold version 2, and each can take the base's place."""
    scores = today.call(programs.evaluate_folder, "old-model", "colours.yaml")
    assert_same_scores(scores, old.good)
    assert_base_is_version_2(today, old, "training.start_from=old-model")
    assert_base_is_version_2(today, old, "training.start_from=old-adapter")
    assert_base_is_version_2(today, old, "base_model.id=old-export")


def check_checkpoint(today, old):
    history = today.call(programs.resume_training, "colours.yaml", old.checkpoint)
    assert history["resumed_from_step"] == step_of(old.checkpoint)
    assert history["losses"] == pytest.approx(old.good["training"]["losses"], rel=1e-4)


def check_chats(today, old):
    assert all(old.chats.splits.values()) and 0 < old.chats.leaked < len(old.chats.splits["test"])
    assert run_on_chats(today) == old.chats


def check_label_model(today, old, endpoint):
    assert tuple(answer["prediction"] for answer in old.label_answers) == COLOURS
    for found, released in zip(
        today.generate(config="labels.yaml"), old.label_answers, strict=True
    ):
        assert found == released | {"confidence": pytest.approx(released["confidence"], abs=1e-4)}

    endpoint.requests.clear()
    evaluated = today.summary("evaluate", "--no-cache", config="labels.yaml")
    # The release cached the judge's responses, of which one is asked again to detect a new model.
    judged = [request for request in endpoint.requests if judged_texts(request)]
    assert len([request for request in judged if "item " in last_text(request)]) == 1
    assert {"tuned", "base", "words", "big"} <= set(old.labels["metrics"])
    assert_same_evaluation(evaluated, old.labels)
    assert check_results(evaluated).items() >= {("words", True), ("golden", True)}
    for section in ("labels", "slices", "judge"):
        assert old.labels[section]
        assert_keys_remain(evaluated[section], old.labels[section])


def check_json_model(today, old):
    answers = today.generate(config="objects.yaml")
    objects = [json.loads(answer["prediction"]) for answer in answers]
    assert objects == [json.loads(answer["prediction"]) for answer in old.json_answers]
    assert all(set(found) == {"colour"} for found in objects)
    evaluated = today.summary("evaluate", "--no-cache", config="objects.yaml")
    assert_same_evaluation(evaluated, old.objects)


def check_gguf_export(today, old):
    file = today.folder / "old-gguf" / "model.gguf"
    if shutil.which("llama-server"):
        with llama_server(file) as url:
            served = today.summary("evaluate", "--served", url, config="labels.yaml")
        assert served["metrics"]["served"]["accuracy"] == old.labels["metrics"]["tuned"]["accuracy"]

    # `--overwrite` replaces only what it recognises as an export.
    file.unlink()
    export = ("export", "--format", "gguf", "--output", "old-gguf", "--overwrite")
    today.run(*export, config="labels.yaml")
    assert file.is_file()


def check_export_is_replaced(today, old):
    (today.folder / "old-export" / "model.safetensors").unlink()
    today.run("export", "--version", "2", "--output", "old-export", "--overwrite")
    assert_base_is_version_2(today, old, "base_model.id=old-export")


def check_stages(today, old):
    # It has learned the task too, so nothing but version 2 keeps it from the stage.
    equal = today.summary("--set", "training.max_steps=70")
    assert equal["metrics"]["tuned"]["exact_match"] > 0.9 and not equal["verdict"]["promoted"]
    assert_same_scores(equal["metrics"]["incumbent"], old.good)
    assert today.call(programs.staged_versions, "colours") == {"staging": "2"}
    assert_keys_remain(equal, old.good)

    today.run("promote", "--version", "1")
    assert today.call(programs.staged_versions, "colours") == {"staging": "1"}

    continued = today.summary("--set", "training.start_from=colours@1")
    assert_same_scores(continued["metrics"]["base"], old.weak)
    assert_same_scores(continued["metrics"]["incumbent"], old.weak)
    assert continued["verdict"]["promoted"]
    staged = today.call(programs.staged_versions, "colours")
    assert staged == {"staging": continued["model_version"]}
    assert_keys_remain(continued, old.good)


def check_import_paths(today, old):
    """This check comes last, because it leaves the process with several copies of each class."""
    assert set(old.kinds.values()) == {"pipeline", "step", "materializer", "type", "function"}
    for _, group in groupby(sorted(old.kinds), key=lambda path: path.rpartition(".")[0]):
        paths = list(group)
        # Otherwise one module might resolve only because another was imported first.
        today.call(programs.forget_project_modules)
        assert today.call(programs.kinds_of, paths) == {path: old.kinds[path] for path in paths}


def run_on_chats(code):
    """Return the splits, and how many test prompts the release's model folder was trained on."""
    start = ("--set", "training.start_from=old-chat-model")
    summary = code.summary(*start, "--no-cache", config="chats.yaml")
    dataset = code.call(programs.artifact_folder, "chats", summary["model_version"], "dataset")
    splits = {}
    for split in ("train", "validation", "test"):
        lines = Path(dataset, f"{split}.jsonl").read_text().splitlines()
        splits[split] = [json.loads(line)["rows"] for line in lines]
    return SimpleNamespace(splits=splits, leaked=summary["verdict"]["seen_items"])


def step_of(checkpoint):
    return int(checkpoint.name.removeprefix("checkpoint-"))


def check_results(summary):
    return {check["name"]: check["passed"] for check in summary["verdict"]["checks"]}


def assert_base_is_version_2(today, old, change):
    assert_same_scores(today.call(programs.base_scores, "colours.yaml", [change]), old.good)


def assert_same_evaluation(found, released):
    for contender in released["metrics"]:
        assert_same_scores(found["metrics"][contender], released, contender)
    # A rival without a margin has since become a check too.
    assert check_results(found).items() >= check_results(released).items()


def assert_same_scores(scores, summary, contender="tuned"):
    released = summary["metrics"][contender]
    assert {metric: scores[metric] for metric in released} == pytest.approx(released, rel=1e-3)


def assert_keys_remain(found, released):
    missing = set(keys_in(released)) - set(keys_in(found))
    assert not missing


def keys_in(value, place=""):
    if isinstance(value, dict):
        for key, part in value.items():
            yield place + key
            yield from keys_in(part, f"{place}{key}.")
    elif isinstance(value, list):
        for part in value:
            yield from keys_in(part, place)
