"""The number of threads follows other programs' use of the cores. All readings are given."""

import threading
from types import SimpleNamespace

import pytest
import torch

from tiny import related_examples
from trunktune.config import BaseModelConfig
from trunktune.models import hardware
from trunktune.models.loading import load_for_inference
from trunktune.runtime import contention, process
from trunktune.runtime.contention import CpuReading, ThreadGovernor
from trunktune.tree.logprobs import token_logprobs
from trunktune.tree.merge import TokenTree


class Machine:
    """A governor on a machine whose clock and readings the test advances."""

    def __init__(self, most, cores):
        self.now = 1000.0
        self.reading = CpuReading(waited=70.0, used_by_others=500.0)
        self.governor = ThreadGovernor(most, cores, lambda: self.reading, lambda: self.now)

    def threads_after(self, waiting, taken, seconds=2.0):
        """Pass some time in which so many threads wait, and others take so many cores."""
        self.now += seconds
        self.reading = CpuReading(
            self.reading.waited + waiting * seconds, self.reading.used_by_others + taken * seconds
        )
        return self.governor.threads()


@pytest.mark.parametrize(
    ("most", "cores", "waiting", "taken", "expected"),
    [
        pytest.param(2, 2, 0.01, 0.02, 2, id="idle"),
        pytest.param(2, 2, 0.1, 0.2, 2, id="light background work"),
        pytest.param(2, 2, 0.6, 0.7, 1, id="one busy program"),
        pytest.param(2, 2, 1.8, 1.9, 1, id="no core is free"),
        pytest.param(16, 16, 2.5, 3.0, 13, id="three busy programs"),
        pytest.param(2, 2, 0.6, 0.0, 2, id="our own threads wait for each other"),
        pytest.param(4, 64, 0.0, 62.0, 4, id="a container that gets its share of a full host"),
    ],
)
def test_threads_are_given_up_only_if_they_wait_for_others(most, cores, waiting, taken, expected):
    assert Machine(most, cores).threads_after(waiting, taken) == expected


def test_threads_return_as_cores_become_free():
    machine = Machine(most=4, cores=8)
    assert machine.threads_after(waiting=2, taken=7) == 1
    assert [machine.threads_after(0, taken) for taken in (7, 6.9, 6, 0)] == [1, 1, 2, 4]


def test_a_short_burst_changes_nothing():
    machine = Machine(most=2, cores=2)
    assert machine.threads_after(waiting=1, taken=1, seconds=0.1) == 2
    assert machine.threads_after(waiting=0, taken=0, seconds=1) == 2


def test_all_threads_are_tried_again_now_and_then():
    machine = Machine(most=2, cores=2)
    assert machine.threads_after(waiting=0.6, taken=0.7) == 1
    assert machine.threads_after(waiting=0, taken=1, seconds=61) == 2
    assert machine.threads_after(waiting=0.6, taken=0.7) == 1
    assert machine.threads_after(waiting=0, taken=1, seconds=30) == 1


def test_a_reading_covers_all_our_threads_and_only_our_cores(tmp_path, monkeypatch):
    for thread, waited in (("10", 2 * 10**9), ("11", 10**9 // 2), ("12", None)):
        folder = tmp_path / "self/task" / thread
        folder.mkdir(parents=True)
        if waited:  # The last thread has ended.
            (folder / "schedstat").write_text(f"999 {waited} 7\n")
    lines = ["cpu  9 9 9 9 9", "cpu0 9 9 9 9 9", "cpu1 300 20 80 9 9", "cpu3 600 0 0 9 9", "ctxt 9"]
    (tmp_path / "stat").write_text("\n".join(lines))
    monkeypatch.setattr(contention, "PROC", tmp_path)
    monkeypatch.setattr(contention, "time", SimpleNamespace(process_time=lambda: 4.0))
    system = SimpleNamespace(sched_getaffinity=lambda _: {1, 3}, sysconf=lambda _: 100)
    monkeypatch.setattr(contention, "os", system)
    assert contention.read_cpu_use() == CpuReading(waited=2.5, used_by_others=6.0)


@pytest.mark.parametrize(
    ("is_claimed", "environment", "expected"),
    [
        (True, {}, [3, 3]),
        (False, {}, []),
        (True, {"OMP_NUM_THREADS": "4"}, []),
        (True, {"MKL_NUM_THREADS": "4"}, []),
    ],
)
def test_a_model_adapts_unless_the_process_or_the_number_is_the_users(
    base_model, monkeypatch, is_claimed, environment, expected
):
    monkeypatch.setattr(process, "_CLAIMED", threading.Event())
    if is_claimed:
        process.claim_process()
    monkeypatch.setattr(process, "_may_tune_allocator", lambda: False)
    monkeypatch.setattr(hardware, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(hardware, "usable_threads", lambda: 4)
    monkeypatch.setattr(hardware, "can_read_cpu_use", lambda: True)
    monkeypatch.setattr(hardware, "_governor", lambda: SimpleNamespace(threads=lambda: 3))
    settings = []
    monkeypatch.setattr(torch, "set_num_threads", settings.append)
    model = load_for_inference(BaseModelConfig(id=str(base_model), device="cpu"), None)
    settings.clear()
    token_logprobs(model, TokenTree.merge(related_examples()))
    assert model.config.num_hidden_layers == 2
    assert settings == expected
