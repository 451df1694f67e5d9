"""Run the training in several processes, under torch's launcher.

accelerate's own launcher starts a single process on a CPU, whatever it is asked for.
"""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
import torch

from trunktune.config import BaseModelConfig, TrainingConfig
from trunktune.errors import UserError
from trunktune.models.hardware import choose_device, usable_threads
from trunktune.training.job import Job

RENDEZVOUS = "PET_NNODES"  # torch's launcher reads each of its options from a PET_ variable.


def count_processes(base: BaseModelConfig, training: TrainingConfig) -> int:
    """How many to start on this machine; 0 to train in the calling process."""
    wanted, device = training.processes, choose_device(base.device)
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    count = (gpus or (2 if device.type == "cpu" else 1)) if wanted == "auto" else wanted
    if device.type != "cpu" and count > max(gpus, 1):
        raise UserError(f"training.processes is {count}, more than there are GPUs. Set it to auto.")
    return count if count > 1 or RENDEZVOUS in os.environ else 0


def launch(job: Job, processes: int, poll: Callable[[], None]) -> None:
    (job.output / "job.json").write_text(job.model_dump_json(), encoding="utf-8")
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    if RENDEZVOUS not in os.environ:
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "trunktune.training.worker", str(job.output / "job.json"), str(os.getpid())]
    threads = {"OMP_NUM_THREADS": str(max(usable_threads() // processes, 1))}
    environment = threads | os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    log = job.output / "launcher.log"
    with log.open("wb") as errors, subprocess.Popen(command, env=environment, stderr=errors) as run:
        try:
            while run.poll() is None:
                time.sleep(0.5)
                poll()
        finally:
            run.terminate()  # The launcher passes this on to its workers.
    if run.returncode == 0:
        return
    # The first failure is the cause; the other workers only lost their peer.
    if failures := sorted(job.output.glob("failure-*.json")):
        failure = json.loads(failures[0].read_bytes())
        raise (UserError if failure["is_users"] else RuntimeError)(failure["message"])
    tail = log.read_text(encoding="utf-8", errors="replace")[-3000:]
    raise RuntimeError(f"A training process died, perhaps for lack of memory:\n{tail}")


@contextmanager
def as_worker(job: Job, parent_id: int) -> Iterator[None]:
    """Leave any error where the launching process will find it, and do not outlive that one."""

    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        yield
    except Exception as error:
        is_users = isinstance(error, UserError)
        crash = f"Training process {os.environ.get('RANK')} failed:\n{traceback.format_exc()}"
        failure = {"is_users": is_users, "message": str(error) if is_users else crash}
        path = job.output / f"failure-{time.time_ns()}.json"
        path.write_text(json.dumps(failure), encoding="utf-8")
        raise
