"""Copy arrays to a GPU without waiting for the work that is queued on it."""

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    return _staged(values, device).to(device, non_blocking=_may_copy_later(device))


def copy_into(buffer: Tensor, values: np.ndarray) -> None:
    buffer.copy_(_staged(values, buffer.device), non_blocking=_may_copy_later(buffer.device))


def _staged(values: np.ndarray, device: torch.device) -> Tensor:
    """Only a copy from pinned memory never waits. torch holds that memory until it is read."""
    on_host = torch.from_numpy(values)
    return on_host.pin_memory() if device.type == "cuda" else on_host


def _may_copy_later(device: torch.device) -> bool:
    """Apple's GPUs may read the source after it has been freed."""
    return device.type != "mps"
