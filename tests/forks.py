"""Programs as processes that are forked with the libraries loaded, which halves their time."""

import atexit
import gc
import multiprocessing
import os
import runpy
import socket
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

_FORKS = multiprocessing.get_context("forkserver")
# Not `kubernetes`, which reads KUBECONFIG when it is imported.
_FORKS.set_forkserver_preload(
    [
        "zenml.entrypoints.step_entrypoint_configuration",
        "zenml.integrations.registry",
        "zenml.zen_stores.rest_zen_store",
        "zenml.zen_stores.sql_zen_store",
        "transformers.trainer",
        "transformers.models.llama.modeling_llama",
        "peft.tuners.lora.bnb",
        "matplotlib.figure",
        "s3fs",
        "boto3",
    ]
)


def run_script(arguments, folder, environment, input):
    """As `subprocess.run([python, *arguments])` with the output captured."""
    with TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("in", "out", "errors")]
        streams[0].write_text(input)
        process = _FORKS.Process(target=_script, args=(arguments, folder, environment, streams))
        process.start()
        process.join()
        return CompletedProcess(arguments, process.exitcode, *(s.read_text() for s in streams[1:]))


def start_container(command, environment, home):
    """`command` is `python -m MODULE ...`. What it prints goes to `home / "log"`."""
    (home / "app").mkdir(parents=True)
    (home / "log").touch()
    process = _FORKS.Process(target=_container, args=(command, environment, home))
    process.start()
    return process


def _script(arguments, folder, environment, streams):
    _enter(folder, environment, *streams)
    sys.path.insert(0, str(Path(arguments[0]).parent))
    sys.argv = arguments
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A forked process would leave without them.


def _container(command, environment, home):
    """It has its pod's name as its host name, and an /app of its own."""

    def redirected(call):
        return lambda path, *a, **k: call(home / "app" if path == "/app" else path, *a, **k)

    _enter(home / "app", environment, Path(os.devnull), home / "log", home / "log")
    socket.gethostname = lambda: environment["HOSTNAME"]
    os.makedirs, os.chdir = redirected(os.makedirs), redirected(os.chdir)
    sys.path.insert(0, str(home / "app"))
    sys.argv = command[command.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _enter(folder, environment, input, output, errors):
    gc.freeze()
    sys.stdin = input.open()
    for number, path in enumerate((output, errors), start=1):
        with path.open("a") as file:
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules["torch"].set_num_threads(1)
