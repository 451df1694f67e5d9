"""The manual's cron line and CI workflow. Where a training would run, a script stands in."""

import json
import shutil
import sys
from datetime import datetime

import pytest
from croniter import croniter
from filelock import FileLock

from cli.main import trunktune
from schedules import crontab, retrain_by_cron, retrain_by_workflow, workflow
from support import Project, colour_parameters

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="flock is not on the PATH.")

RECORDER = """
import json, os, sys
print(json.dumps([os.environ["ZENML_CONFIG_PATH"], sys.argv[1:]]))
json.dump({"verdict": {"promoted": False, "reason": "A tie."}}, open("summary.json", "w"))
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, colour_parameters("owner/model", "missing.csv"))
    project.copies_empty_store = False
    return project


def commands_in_log(project, printed):
    """Return the recorded commands' names, after checking their flags and their store."""
    names = []
    for line in printed.splitlines():
        if line.startswith("["):
            store, arguments = json.loads(line)
            assert store == project.environment["ZENML_CONFIG_PATH"]
            command = trunktune.commands.get(arguments[0], trunktune)
            flags = arguments if command is trunktune else arguments[1:]
            assert command.make_context("", flags).params["config"] == project.config.name
            names.append(command.name)
    return names


def test_both_run_at_three_on_mondays(project):
    _, schedule, command = crontab(project)
    assert "%" not in command, "cron would end the command there."
    document = workflow(project)
    assert document[True]["schedule"] == [{"cron": schedule}]  # YAML 1.1 reads `on` as true.
    assert not document["concurrency"]["cancel-in-progress"]
    times = croniter(schedule, datetime(2026, 1, 1))
    upcoming = [times.get_next(datetime) for _ in range(2)]
    assert upcoming == [datetime(2026, 1, 5, 3), datetime(2026, 1, 12, 3)]


def test_both_train_and_then_prune_and_cron_skips_an_overlapping_run(project):
    project.program = [sys.executable, "-c", RECORDER]
    done = retrain_by_cron(project)
    assert (done.returncode, done.stderr) == (0, "")
    assert commands_in_log(project, done.stdout) == ["trunktune", "prune"]
    with FileLock(project.folder / "weekly.lock"):
        skipped = retrain_by_cron(project)
    assert skipped.returncode and skipped.stderr and not commands_in_log(project, skipped.stdout)

    steps = retrain_by_workflow(project)
    printed = "".join(step.stdout for step in steps)
    assert not any(step.returncode for step in steps) and "::warning::A tie." in printed
    assert commands_in_log(project, printed) == ["trunktune", "prune"]


def test_the_real_program_starts_in_that_environment_and_a_failure_prunes_nothing(project):
    done = retrain_by_cron(project)
    assert done.returncode == 2 and "missing.csv" in done.stderr and "prune" not in done.stdout
    (step,) = retrain_by_workflow(project)
    assert step.returncode == 2 and "missing.csv" in step.stderr
