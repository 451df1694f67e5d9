"""`plan` beside the real run, for shipped configs: `python -m benchmarks.plans [CONFIG ...]`."""

import json
import os
import subprocess
import sys
import time

from benchmarks.works import ROOT
from trunktune.files import scratch_folder

CONFIGS = ("finetune", "chat", "chained", "grammar", "dpo", "rlhf", "viggo", "banking77", "nlupp")


def _measure(*arguments: str) -> tuple[str, float, float]:
    """What it prints, its seconds and its peak GB, in a new store."""
    folder = scratch_folder()
    command = [sys.executable, ROOT / "run.py", *arguments]
    environment = os.environ | {"ZENML_CONFIG_PATH": str(folder / "zenml")}
    with (folder / "printed").open("w") as printed:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=printed)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return (folder / "printed").read_text(), time.perf_counter() - start, usage.ru_maxrss / 2**20


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def main() -> None:
    print("| Config | Planned | Real | Off by | Planned GB | Real GB | Off by | `plan` takes |")
    for name in sys.argv[1:] or CONFIGS:
        printed, planning, _ = _measure("plan", "--json", "--config", f"{name}.yaml")
        _, seconds, peak = _measure("--config", f"{name}.yaml")
        plan = json.loads(printed)
        cells = (
            f"`{name}.yaml`",
            *(_clock(plan["seconds"]), _clock(seconds), f"{plan['seconds'] / seconds - 1:+.0%}"),
            *(f"{plan['peak_gb']:.1f}", f"{peak:.1f}", f"{plan['peak_gb'] / peak - 1:+.0%}"),
            f"{planning:.0f} s",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
