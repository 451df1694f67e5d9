"""`plan` beside the real run, for shipped configs: `python -m benchmarks.plans [CONFIG ...]`."""

import json
import sys

from benchmarks.processes import measure

CONFIGS = ("finetune", "chat", "chained", "grammar", "dpo", "rlhf", "viggo", "banking77", "nlupp")


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def main() -> None:
    print("| Config | Planned | Real | Off by | Planned GB | Real GB | Off by | `plan` takes |")
    for name in sys.argv[1:] or CONFIGS:
        printed, planning, _ = measure("plan", "--json", "--config", f"{name}.yaml")
        _, seconds, peak = measure("--config", f"{name}.yaml")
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
