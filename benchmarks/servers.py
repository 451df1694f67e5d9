"""Start servers on this machine, and send them chat completions from many clients at once."""

import asyncio
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import aiohttp

from benchmarks.workloads import DATA, ROOT, read_csv

TRUNKTUNE = [sys.executable, str(ROOT / "run.py")]


class Exchange(NamedTuple):
    question: str
    status: int
    body: dict
    seconds: float

    @property
    def answer(self) -> str:
        return self.body["choices"][0]["message"]["content"].strip()


def banking_questions() -> list[str]:
    return [row["text"] for row in read_csv(DATA / "banking77" / "test.csv")]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(command: list[str], ready_url: str, **options) -> Iterator[subprocess.Popen]:
    """Run a server from when its URL answers, and end it with SIGTERM."""
    with subprocess.Popen(command, **options) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(ready_url):
                    break
                time.sleep(0.2)
            assert process.poll() is None, f"{command[0]} did not start."
            yield process
        finally:
            process.terminate()


def send_all(url: str, questions: Iterator[str], clients: int, record, **fields) -> None:
    """Have each client send its next question as soon as it has an answer. `record` gets each."""

    async def client(session: aiohttp.ClientSession) -> None:
        for question in questions:
            request = {"messages": [{"role": "user", "content": question}], **fields}
            started = time.perf_counter()
            try:
                async with session.post(f"{url}/v1/chat/completions", json=request) as response:
                    status, body = response.status, json.loads(await response.read())
            except (aiohttp.ClientError, TimeoutError) as error:
                status, body = 0, {"error": repr(error)}
            record(Exchange(question, status, body, time.perf_counter() - started))

    async def all_clients() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    asyncio.run(all_clients())
