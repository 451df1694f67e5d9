"""Run the manual's crontab and CI workflow on a project, in an environment as bare as cron's."""

import re
import shlex
import subprocess

import yaml

from support import ROOT, copy_empty_store

FOLDER_IN_THE_MANUAL = "/srv/tickets"
CONFIG_IN_THE_MANUAL = "finetune.yaml"


def block_of_the_manual(language, project):
    page = (ROOT / "docs" / "guides" / "weekly.md").read_text(encoding="utf-8")
    section = page.partition("Retrain on a schedule\n")[2]
    block = re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]
    block = block.replace(CONFIG_IN_THE_MANUAL, project.config.name)
    return block.replace(FOLDER_IN_THE_MANUAL, str(project.folder))


def crontab(project):
    """Return the crontab's variables, its schedule and its command."""
    *assignments, line = block_of_the_manual("crontab", project).splitlines()
    *schedule, command = line.split(maxsplit=5)
    return dict(entry.split("=", 1) for entry in assignments), " ".join(schedule), command


def workflow(project):
    return yaml.safe_load(block_of_the_manual("yaml", project))


def retrain_by_cron(project):
    """Run the manual's cron line once, which trains and then prunes, and return the process.

    Its `stdout` is what the run added to weekly.log, and its `stderr` what cron would mail.
    """
    variables, _, command = crontab(project)
    log = project.folder / "weekly.log"
    start = log.stat().st_size if log.exists() else 0
    done = _run_bare(project, ["/bin/sh", "-c", command], variables, project.folder / "home")
    done.stdout += log.read_bytes()[start:].decode()
    return done


def retrain_by_workflow(project):
    """Run the workflow's commands after its installation, up to the first that fails."""
    (job,) = workflow(project)["jobs"].values()
    finished = []
    for step in job["steps"]:
        if "run" not in step or step["name"] == "Install":
            continue
        script = project.folder / "step.script"
        script.write_text(step["run"], encoding="utf-8")
        command = shlex.split(step.get("shell", "bash -e {0}").format(script))
        finished.append(_run_bare(project, command, job["env"], project.folder))
        if finished[-1].returncode:
            break
    return finished


def _run_bare(project, command, variables, folder):
    home = project.folder / "home"
    home.mkdir(exist_ok=True)
    if project.copies_empty_store:
        copy_empty_store(project.folder / "zenml")
    program = project.folder / ".venv" / "bin" / "trunktune"
    program.parent.mkdir(parents=True, exist_ok=True)
    # One thread and no GPU, as in every other test.
    settings = "OMP_NUM_THREADS=1 CUDA_VISIBLE_DEVICES="
    program.write_text(f'#!/bin/sh\n{settings} exec {shlex.join(project.program)} "$@"\n')
    program.chmod(0o755)
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"} | variables
    return subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
