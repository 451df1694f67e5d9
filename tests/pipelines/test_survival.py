"""Runs that are killed, fail, or meet each other."""

import json
import re
import signal
from pathlib import Path

from filelock import FileLock

from servers import wait_until
from support import colour_parameters, project_in, project_scored_by_loss
from trainings import assert_same_run, trained
from trunktune import load_config
from trunktune.models.stored import TunedModel


def checkpoints_of(project):
    found = project.folder.glob("zenml/local_stores/*/checkpoints/*/checkpoint-*/trunktune.json")
    return sorted((path.parent for path in found), key=lambda path: int(path.name[11:]))


def test_the_same_command_resumes_after_any_signal(base_model, tmp_path):
    training = {"max_steps": 150, "checkpoint_steps": 5, "learning_rate": 1e-3}
    project = project_in(tmp_path, base_model, training=training)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        earlier = set(checkpoints_of(project))
        run = project.start()
        wait_until(lambda: len(set(checkpoints_of(project)) - earlier) > 1, "checkpoints")  # noqa: B023
        run.send_signal(stop)
        assert run.wait(60).returncode != 0
    listed = project.run("prune", "--dry-run").stdout  # ZenML shows the killed run as running.
    assert "checkpoints" in listed and "has not finished" not in listed
    *_, whole, torn = checkpoints_of(project)
    assert {"trainer_state.json", "adapter_model.safetensors"} < {f.name for f in whole.iterdir()}
    (torn / "optimizer.pt").write_bytes(b"half of a file")

    changed = project.summary("--set", "training.max_steps=2")
    assert changed["training"]["resumed_from_step"] == 0
    summary = project.summary()
    assert summary["training"]["resumed_from_step"] == int(whole.name[11:]) >= 15
    assert not checkpoints_of(project)
    *statuses, stored = project.python("""
        from zenml.client import Client
        print(*(run.status for run in Client().list_pipeline_runs(sort_by="created")), sep="\\n")
        print(Client().get_model_version("colours", 5).get_artifact("adapter").uri)
    """).splitlines()
    assert statuses == ["failed"] * 3 + ["completed"] * 2
    parameters = colour_parameters(base_model, tmp_path / "data.csv", training=training)
    assert_same_run(TunedModel(Path(stored) / "files"), trained(load_config(parameters))[0])


def test_two_runs_at_once_leave_the_better_model_in_the_stage(base_model, tmp_path):
    """Both have found the stage empty by the time that either may promote."""
    project = project_scored_by_loss(tmp_path, base_model, promotion={"export_to": "served"})
    project.copies_empty_store = False  # The two must not crash in creating it either.
    (tmp_path / "zenml").mkdir()
    with FileLock(tmp_path / "zenml" / "trunktune-promotion.lock"):
        runs = {
            steps: project.start(
                "--set", f"training.max_steps={steps}", "--summary", f"{steps}.json"
            )
            for steps in (20, 60)
        }
        wait_until(lambda: len(list(tmp_path.rglob("report.html"))) == 2, "both reports")
    assert [run.wait(180).returncode for run in runs.values()] == [0, 0]
    weak, good = (json.loads((tmp_path / f"{steps}.json").read_text()) for steps in runs)
    assert good["verdict"]["promoted"]
    assert {weak["verdict"]["against"], good["verdict"]["against"]} != {"base"}

    def staged():
        lines = project.run("versions").stdout.splitlines()
        exported = json.loads((tmp_path / "served" / "trunktune.json").read_text())["version"]
        return [line.split()[0] for line in lines if "staging" in line], exported

    assert staged() == ([good["model_version"]], good["model_version"])

    diverging = ("--set", "training.learning_rate=1e30", "--set", "training.lora=null")
    assert re.search(r"(?i)loss.*\bnan\b", project.run(*diverging, status=2).stderr)
    if Path("/dev/full").exists():  # Every write to it fails as on a full disk.
        slow = ("--set", "training.checkpoint_steps=5", "--set", "training.max_steps=400")
        run = project.start(*slow)
        folder = wait_until(lambda: checkpoints_of(project), "a checkpoint")[0].parent
        (folder / "checkpoint-100").mkdir()
        (folder / "checkpoint-100" / "optimizer.pt").symlink_to("/dev/full")
        run.send_signal(signal.SIGSTOP)
        try:
            assert "has not finished" in project.run("prune").stdout and checkpoints_of(project)
        finally:
            run.send_signal(signal.SIGCONT)
        done = run.wait(180)
        assert done.returncode == 1 and "space" in done.stderr and "checkpoint" in done.stderr
        assert "Traceback" not in done.stderr
        (folder / "checkpoint-100" / "optimizer.pt").unlink()  # ZenML follows no link out.
        assert "checkpoints" in project.run("prune").stdout and not folder.exists()
    assert staged() == ([good["model_version"]], good["model_version"])
