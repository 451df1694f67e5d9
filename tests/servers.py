"""Real servers on loopback, for as long as a test needs them."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)
    return found


@contextmanager
def running(command, log, port=None, environment=None):
    def listens():
        assert process.poll() is None, log.read_text()
        return is_listening(port)

    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        if port:
            wait_until(listens, command[0])
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def zenml_server(environment, folder):
    """Run what `zenml login --local` starts on this environment's store, and yield its URL."""
    port = free_port()
    settings = {
        "ZENML_SERVER": "true",
        "ZENML_SERVER_ALLOW_LOCAL_FILE_ACCESS": "true",
        "ZENML_SERVER_AUTH_SCHEME": "NO_AUTH",
        "ZENML_SERVER_DEPLOYMENT_TYPE": "local",
        "ZENML_SERVER_AUTO_ACTIVATE": "true",
        "ZENML_ANALYTICS_OPT_IN": "false",
    }
    command = [sys.executable, "-m", "uvicorn", "zenml.zen_server.zen_server_api:app"]
    command += ["--host", "127.0.0.1", "--port", port]
    with running(command, folder / "zenml-server.log", port, environment | settings):
        yield f"http://127.0.0.1:{port}"
