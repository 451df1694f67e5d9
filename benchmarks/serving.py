"""Race `serve` against Ollama: `python -m benchmarks.serving EXPORT GGUF_EXPORT`.

Both folders are exports of one Banking77 model, the second in f16. Each server runs alone, without
a fallback, and gets the same test questions, none of them twice. Ollama runs with its default of
one request at a time and with many at once, because either may be its best.
"""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.servers import TRUNKTUNE, banking_questions, free_port, running, send_all
from trunktune.runtime.local_files import scratch_folder

REQUESTS_BY_CLIENTS = {1: 150, 32: 320}
WARM_UP_REQUESTS = 32
OLLAMA_SLOTS = (1, 8, 32)


@contextmanager
def our_server(export: str) -> Iterator[str]:
    folder = scratch_folder()
    # A config without a fallback leaves every request to the model.
    (folder / "alone.yaml").write_text("parameters: {base_model: {id: x}, data: {source: x}}")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = ["--model", export, "--config", str(folder / "alone.yaml"), "--port", str(port)]
    with running([*TRUNKTUNE, "serve", *options], f"{url}/health", stdout=subprocess.DEVNULL):
        yield url


@contextmanager
def ollama_server(export: str, slots: int) -> Iterator[str]:
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "HOME": str(scratch_folder()),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": str(slots),
    }
    quiet = {
        "env": os.environ | settings,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.STDOUT,
    }
    with running(["ollama", "serve"], f"http://{address}", **quiet):
        subprocess.run(["ollama", "create", "router"], cwd=export, check=True, **quiet)
        yield f"http://{address}"


def race(name: str, url: str) -> dict[str, str]:
    """Print the server's figures, and return its answers."""
    questions = banking_questions()
    random.Random(0).shuffle(questions)

    def send(count: int, clients: int) -> list:
        exchanges = []
        chosen = iter([questions.pop() for _ in range(count)])
        send_all(url, chosen, clients, exchanges.append, model="router", temperature=0)
        assert all(exchange.status == 200 for exchange in exchanges), exchanges[-1]
        return exchanges

    send(WARM_UP_REQUESTS, 8)
    answers = {}
    for clients, count in REQUESTS_BY_CLIENTS.items():
        started = time.perf_counter()
        exchanges = send(count, clients)
        rate = count / (time.perf_counter() - started)
        median, worst = np.percentile([1000 * each.seconds for each in exchanges], [50, 99])
        print(
            f"{name}, {clients} at once: {rate:.1f} requests a second, a median of "
            f"{median:,.0f} ms and a 99th percentile of {worst:,.0f} ms.",
            flush=True,
        )
        answers |= {exchange.question: exchange.answer for exchange in exchanges}
    return answers


def main(export: str, gguf_export: str) -> None:
    with our_server(str(Path(export).resolve())) as url:
        ours = race("serve", url)
    for slots in OLLAMA_SLOTS:
        with ollama_server(gguf_export, slots) as url:
            theirs = race(f"Ollama with OLLAMA_NUM_PARALLEL={slots}", url)
        same = sum(ours[question] == answer for question, answer in theirs.items())
        print(f"{same} of its {len(theirs)} answers are those of serve.")


if __name__ == "__main__":
    main(*sys.argv[1:])
