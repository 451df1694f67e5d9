"""Choose the device, the dtype and the number of threads that suit this machine."""

import os
from functools import cache
from typing import TYPE_CHECKING

import torch

from trunktune.errors import UserError
from trunktune.runtime.contention import ThreadGovernor, can_read_cpu_use
from trunktune.runtime.limits import usable_cores
from trunktune.runtime.process import is_process_claimed

if TYPE_CHECKING:  # The GPU benchmark runs without pydantic.
    from trunktune.config import Device, Precision


def choose_device(name: str = "auto") -> torch.device:
    """Return the device of this name. `auto` prefers CUDA, then MPS, then the CPU."""
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, is_available in available.items() if is_available)
    if not available[name]:
        raise UserError(
            f"base_model.device is {name}, but torch finds no such device here. Set it to auto."
        )
    if name == "cuda":
        return torch.device(name, int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device(name)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype. `auto` takes 16 bits only where they are native, as emulation is slower."""
    if precision == "float16" and device.type == "cpu":
        raise UserError("float16 needs a GPU. Set base_model.precision to auto.")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if device.type == "cpu" and cpu_has_bfloat16():
        return torch.bfloat16
    return torch.float32


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def runnable_precision(precision: "Precision", device: "Device") -> "Precision":
    """Return `precision`, but float32 for float16 on a CPU. It holds every float16 exactly."""
    if precision == "float16" and choose_device(device).type == "cpu":
        return "float32"
    return precision


def device_or_cpu(device: "Device") -> "Device":
    """Return `device`, or the CPU if CUDA is missing. Steps with little work may have no GPU."""
    return "cpu" if device == "cuda" and not torch.cuda.is_available() else device


def has_user_set_threads() -> bool:
    """Return whether the environment tells torch how many threads to run."""
    return any(name in os.environ for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))


@cache
def _threads_at_start() -> int:
    """Return torch's number of threads from before `adapt_threads` could change it."""
    return torch.get_num_threads()


def usable_threads() -> int:
    """Return how many threads torch should run, unless the user has decided that.

    torch counts the host's cores, and more threads than a container may run stall each other.
    """
    threads = _threads_at_start() if is_process_claimed() else torch.get_num_threads()
    return threads if has_user_set_threads() else min(threads, usable_cores())


def limit_threads() -> None:
    """Lower torch's number of threads to what is usable, but never in a user's own process."""
    if is_process_claimed() and usable_threads() < torch.get_num_threads():
        torch.set_num_threads(usable_threads())


def adapt_threads(model: torch.nn.Module) -> None:
    """Make the model run on fewer threads for as long as other programs use some of the cores.

    Nothing changes in a user's own process, or if the user has fixed the number.
    """
    if not is_process_claimed() or has_user_set_threads():
        return
    if usable_threads() == 1 or not can_read_cpu_use():
        return
    # A whole pass can take a minute, so the number is reconsidered before each layer.
    for layers in model.modules():
        if isinstance(layers, torch.nn.ModuleList):
            for layer in layers:
                layer.register_forward_pre_hook(_update_threads)


@cache
def _governor() -> ThreadGovernor:
    return ThreadGovernor(usable_threads(), cores=len(os.sched_getaffinity(0)))


def _update_threads(*_: object) -> None:
    threads = _governor().threads()
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
