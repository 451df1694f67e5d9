"""Keep `serve` saturated through trouble: `python -m benchmarks.serving_load CONFIG [MINUTES]`.

The config is a Banking77 router whose fallback is at a free port of this machine, where the
stand-in will answer. Version 2 must be in the config's stage, and both it and version 1 must have a
cascade. After three tenths of the time the stage is rolled back to version 1. The fallback dies at
half time, and is back at seven tenths. Every answer is compared with that of `generate`.
"""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import cycle, takewhile

import psutil

import trunktune
from benchmarks.servers import TRUNKTUNE, Exchange, banking_questions, free_port, running, send_all
from benchmarks.stand_in import fit_classifier, standing_in
from trunktune.runtime.local_files import scratch_folder, write_json_lines
from trunktune.runtime.process import quiet_libraries

CLIENTS = 128
QUESTIONS = 500
CONFIDENCE_TOLERANCE = 2e-3


def generated(config_path: str, version: str, questions: list[str]) -> dict[str, dict]:
    file = scratch_folder() / "questions.jsonl"
    write_json_lines(file, ({"text": question} for question in questions))
    options = ["--config", config_path, "--version", version, "--input", str(file)]
    printed = subprocess.run([*TRUNKTUNE, "generate", *options], capture_output=True, check=True)
    return {row["text"]: row for row in map(json.loads, printed.stdout.splitlines())}


def outcome_of(exchange: Exchange, expected: dict[str, dict], classify) -> str:
    if exchange.status != 200:
        return f"LOST, with status {exchange.status}"
    marks = exchange.body["trunktune"]
    wanted = expected[marks["version"]][exchange.question]
    is_own = marks["answered_by"] == "model"
    right_answer = wanted["prediction"] if is_own else classify(exchange.question)
    gap = abs(marks["confidence"] - wanted["confidence"])
    if exchange.answer != right_answer or gap > CONFIDENCE_TOLERANCE:
        return "WRONG"
    below = ", below the threshold" if is_own and marks.get("below_threshold") else ""
    return f"version {marks['version']} by {marks['answered_by']}{below}"


def main(config_path: str, minutes: str = "10") -> None:
    config = trunktune.load_config(config_path)
    classify = fit_classifier(trunktune.prepare(config).prompts)
    everything = banking_questions()
    questions = everything[:: len(everything) // QUESTIONS]
    expected = {version: generated(config_path, version, questions) for version in "12"}
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*TRUNKTUNE, "serve", "--config", config_path, "--port", str(port)]
    outcomes = Counter()

    def record(exchange: Exchange) -> None:
        outcomes[outcome_of(exchange, expected, classify)] += 1

    with running(command, f"{url}/health") as server:
        tenth = 6 * float(minutes)
        started = time.monotonic()

        def watch(*tenths: int) -> None:
            for number in tenths:
                time.sleep(max(started + number * tenth - time.monotonic(), 0))
                megabytes = psutil.Process(server.pid).memory_info().rss / 1e6
                print(f"{number}/10: {megabytes:,.0f} MB; {outcomes.copy()}", flush=True)

        stream = takewhile(lambda _: time.monotonic() < started + 10 * tenth, cycle(questions))
        sender = threading.Thread(
            target=send_all, args=(url, stream, CLIENTS, record), kwargs={"model": "gpt-4o"}
        )
        with standing_in(config, classify):
            sender.start()
            watch(1, 2, 3)
            rollback = [*TRUNKTUNE, "promote", "--config", config_path, "--version", "1"]
            subprocess.run(rollback, check=True)
            watch(4, 5)
        watch(6, 7)
        with standing_in(config, classify):
            watch(8, 9, 10)
            sender.join()
    print(f"{outcomes.total():,} requests. The server's exit status was {server.returncode}.")
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:>9,} {outcome}")


if __name__ == "__main__":
    quiet_libraries()
    main(*sys.argv[1:])
