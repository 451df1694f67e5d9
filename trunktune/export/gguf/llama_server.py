"""Run llama-server for as long as a check needs it, and no longer than this process lives."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from trunktune.errors import UserError

START_SECONDS = 600
REPLY_SECONDS = 3600
"""A portable build of llama.cpp can take seconds for each token, and slowness is no failure."""
# This program's input ends when our process does, even by SIGKILL, when no code of ours can run.
_WATCHDOG = "import os, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), 9)"


@contextmanager
def llama_server(file: Path, context: int) -> Iterator[httpx2.Client]:
    """Serve the file on a free loopback port, and yield a client once the model has loaded."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["llama-server", "-m", str(file), "--jinja", "-c", str(context), "--parallel", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--verbose"]  # Only then does a chat reply come with its token ids.
    # llama-server reads options from these variables, and the user's are meant for another server.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("LLAMA_")}
    watchdog = [sys.executable, "-I", "-S", "-c", _WATCHDOG]
    url = f"http://127.0.0.1:{port}"
    deadline = time.monotonic() + START_SECONDS
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log,
        _running(command, env=environment, stdout=log, stderr=log) as server,
        _running([*watchdog, str(server.pid)], stdin=subprocess.PIPE, start_new_session=True),
        httpx2.Client(base_url=url, trust_env=False, timeout=REPLY_SECONDS) as client,
    ):
        while not _is_ready(client):
            if server.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                cause = next((line.strip() for line in log if "error " in line), "it did not start")
                raise UserError(f"{cause:.300}.")
            time.sleep(0.1)
        yield client


@contextmanager
def _running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _is_ready(client: httpx2.Client) -> bool:
    try:
        return client.get("/health", timeout=5).is_success
    except httpx2.TransportError:
        return False
