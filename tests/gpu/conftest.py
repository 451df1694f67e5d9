"""Fixtures for the tests of what trunktune promises on a GPU. `make test-gpu` runs them."""

import logging
from importlib.util import find_spec

import pytest
import torch

from recorded_graphs import WatchedGraphs

FALLBACK_LOGGERS = (
    "trunktune.tree.flex",
    "trunktune.tree.static_decoder",
    "trunktune.training.static",
)
# A machine that has only torch, transformers, peft and accelerate lacks these.
PACKAGES_FOR_WHOLE_RUNS = ("datasets", "jsonschema", "llguidance", "zenml")


class UninstalledModule(pytest.Module):
    def collect(self):
        pytest.skip(f"{self.path.name} needs `make install`.")


def pytest_pycollect_makemodule(module_path, parent):
    """Skip the whole runs without importing them, where their imports would fail."""
    if module_path.name == "test_runs.py" and not all(map(find_spec, PACKAGES_FOR_WHOLE_RUNS)):
        return UninstalledModule.from_parent(parent, path=module_path)
    return None


@pytest.fixture(scope="session")
def device(request):
    """Return the device that `--device` names."""
    name = request.config.getoption("device")
    return torch.device(name, 0) if name == "cuda" else torch.device(name)


@pytest.fixture
def cuda(device):
    """Return the GPU, for a test that would mean nothing with `--device cpu`."""
    if device.type != "cuda":
        pytest.skip("This needs a real GPU.")
    return device


@pytest.fixture
def graphs(device, monkeypatch):
    """Count the static decoder's graphs. On a CPU it runs too, and a replay is a plain call."""
    return WatchedGraphs(monkeypatch, device.type)


@pytest.fixture
def no_fallback(caplog):
    """A fast path that gives up still gives the right numbers, so only its warning can show it."""
    yield
    warnings = [
        record for record in caplog.get_records("call") if record.levelno >= logging.WARNING
    ]
    assert not [record.message for record in warnings if record.name.startswith(FALLBACK_LOGGERS)]


@pytest.fixture
def ask_for_too_much(device):
    """Return a function that runs out of memory. On a CPU, it only raises a GPU's error."""

    def allocate(*_):
        if device.type == "cpu":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return torch.empty(2**48, device=device)

    return allocate
