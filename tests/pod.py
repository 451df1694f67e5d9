"""A container, as a process that is forked with the libraries loaded: that halves a firing."""

import multiprocessing
import os
import runpy
import socket
import sys

LIBRARIES = [
    "zenml.entrypoints.step_entrypoint_configuration",
    "zenml.zen_stores.rest_zen_store",
    "kubernetes",
    "s3fs",
    "boto3",
    "transformers.trainer",
    "peft",
    "matplotlib.figure",
]


def start_container(command, environment, home):
    """`command` is `python -m MODULE ...`. What it prints goes to `home / "log"`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    (home / "app").mkdir(parents=True)
    (home / "log").touch()
    process = context.Process(target=_run, args=(command, environment, home))
    process.start()
    return process


def _run(command, environment, home):
    """It has its pod's name as its host name, and an /app of its own."""

    def redirected(call):
        return lambda path, *a, **k: call(home / "app" if path == "/app" else path, *a, **k)

    with (home / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    socket.gethostname = lambda: environment["HOSTNAME"]
    os.makedirs, os.chdir = redirected(os.makedirs), redirected(os.chdir)
    os.chdir("/app")
    sys.path.insert(0, str(home / "app"))
    sys.modules["torch"].set_num_threads(1)
    sys.argv = command[command.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
