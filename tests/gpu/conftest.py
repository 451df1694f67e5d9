"""Fixtures for the tests of what trunktune promises on a GPU. `make test-gpu` runs them."""

import pytest
import torch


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
