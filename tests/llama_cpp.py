"""Run the real `llama-server` and Ollama on the loopback interface."""

import json
import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from servers import free_port, running, wait_until

needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="llama.cpp is not installed."
)
needs_ollama = pytest.mark.skipif(not shutil.which("ollama"), reason="Ollama is not installed.")


@contextmanager
def llama_server(model, *options):
    """Start the server, and yield its OpenAI URL once it has loaded the model."""
    port = free_port()
    log = model.parent.with_suffix(".log")
    command = ["llama-server", "-m", model, "--jinja", "--host", "127.0.0.1", "--port", port]

    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    with running([*command, "-t", 1, *options], log, port) as process:
        wait_until(is_ready, "llama-server")
        yield f"http://127.0.0.1:{port}/v1"


def post(url, path, **body):
    """Post JSON to a path under the root of the server whose OpenAI URL is `url`."""
    request = urllib.request.Request(url.removesuffix("/v1") + path, json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        pytest.fail(error.read().decode())


@contextmanager
def ollama_server(home):
    """Start Ollama, and yield its OpenAI URL and a function that runs its command line."""
    port = free_port()
    settings = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    environment = os.environ | settings

    def ollama(folder, *arguments):
        result = subprocess.run(
            ["ollama", *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    with running(["ollama", "serve"], home / "ollama.log", port, environment) as process:
        try:
            yield f"http://127.0.0.1:{port}/v1", ollama
        finally:
            process.terminate()  # A kill would leave its runners behind.
            process.wait(30)
