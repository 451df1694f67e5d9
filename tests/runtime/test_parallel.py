"""Worker processes give the results and the errors of one process, and none is left behind."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import chain

import psutil
import pytest

from chunk_tasks import die_in_a_worker, refuse_rows_from_500, with_process_id
from support import chat, config_for, write_rows
from trunktune.errors import UserError
from trunktune.flow.prepare import prepare
from trunktune.runtime import parallel
from trunktune.runtime.parallel import count_workers, map_chunks

LINES = [f"{number}\n".encode() for number in range(1000)]
# It has no `if __name__ == "__main__"`, as many users' scripts have none.
UNGUARDED_SCRIPT = """
import sys
from pathlib import Path
from chunk_tasks import with_process_id
from trunktune.runtime import parallel

parallel.CHUNK_BYTES = 100
parallel.count_workers = lambda _: 2
with parallel.map_chunks(with_process_id, Path(sys.argv[1])) as results:
    print(next(results)[0], flush=True)
    sys.stdin.read()
"""


def use_two_workers(monkeypatch, chunk_bytes):
    monkeypatch.setattr(parallel, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(parallel, "count_workers", lambda file_bytes: 2 if file_bytes else 0)


@pytest.fixture
def file(tmp_path, monkeypatch):
    use_two_workers(monkeypatch, chunk_bytes=100)
    (tmp_path / "lines").write_bytes(b"".join(LINES))
    return tmp_path / "lines"


@pytest.mark.parametrize(
    ("megabytes", "cores", "free_gb", "expected"),
    [(20, 8, 64, 0), (900, 1, 64, 0), (900, 8, 2, 0), (900, 2, 64, 2), (50, 64, 64, 3)],
)
def test_workers_need_data_cores_and_memory(monkeypatch, megabytes, cores, free_gb, expected):
    monkeypatch.setattr(parallel, "usable_cores", lambda: cores)
    monkeypatch.setattr(parallel, "free_memory", lambda: free_gb * 2**30)
    assert count_workers(megabytes * 2**20) == expected


def test_the_workers_results_come_in_order(file):
    with map_chunks(with_process_id, file) as results:
        process_ids, chunks = zip(*results, strict=True)
    assert list(chain(*chunks)) == list(enumerate(LINES))
    assert len(set(process_ids) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, set(process_ids)))


def test_the_first_error_arrives_as_it_was_raised(file, caplog):
    with (
        pytest.raises(UserError, match=r"^row 500 is bad$"),
        map_chunks(refuse_rows_from_500, file) as results,
    ):
        list(results)
    assert not caplog.records


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"], ids=["dies", "is missing"])
def test_the_work_is_finished_if_a_worker(file, monkeypatch, caplog, python):
    monkeypatch.setattr(sys, "executable", python)
    with map_chunks(partial(die_in_a_worker, os.getpid()), file) as results:
        assert list(chain(*results)) == list(enumerate(LINES))
    assert "on one core" in caplog.text


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_a_users_script(file, tmp_path, ending):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script, file], env=environment, **pipes) as parent:
        first_worker = int(parent.stdout.readline())
        workers = psutil.Process(parent.pid).children(recursive=True)
        assert len(workers) == 2
        assert first_worker in [worker.pid for worker in workers]
        parent.send_signal(ending)
    deadline = time.monotonic() + 60
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, workers))


def varied_chats():
    for number in range(120):
        texts = [f"Say this: {number}, please.", f"It is {number}."] * (1 + number % 7)
        if number % 11 == 5:
            texts[-1] = "long " * (200 + number)
        if number % 13 == 7:
            texts[1] = ""
        if number % 17 == 9:
            texts[0] = f"Say <|im_end|> {number}, please."
        yield {"messages": chat(*texts, system="Be kind." if number == 60 else "Be brief.")}


def stored_files(prepared):
    artifacts = (prepared.prompts, prepared.tokens)
    return [{file.name: file.read_bytes() for file in each.path.iterdir()} for each in artifacts]


def test_workers_prepare_the_same_bytes_as_one_process(base_model, tmp_path, monkeypatch, caplog):
    source = write_rows(tmp_path / "chats.jsonl", varied_chats())
    train_only = {"test_fraction": 0, "validation_fraction": 0}
    config = config_for(base_model, source, data=train_only, prompt={"max_length": 120})
    monkeypatch.setattr(parallel, "CHUNK_BYTES", 2**30)
    alone = prepare(config, only_reports=True)
    counts = alone.tokens.manifest.splits["train"]
    assert all([counts.cut, counts.escaped, counts.dropped["too_long"], len(counts.dropped) > 1])

    use_two_workers(monkeypatch, chunk_bytes=3000)
    assert stored_files(prepare(config, only_reports=True)) == stored_files(alone)
    assert "on one core" not in caplog.text
