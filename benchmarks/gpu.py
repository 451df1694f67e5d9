"""Race trunktune against its peers on a GPU: `python -m benchmarks.gpu`.

It needs torch, transformers, peft and accelerate, and no ZenML, `datasets` or network. Each side
runs in a process of its own, as Liger and Unsloth patch transformers. A peer that is not installed
is reported as not run. `--count` needs no GPU, and counts a step's operations instead.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.gpu_workloads import ANSWERS, OURS, SHAPES, SIDES, TRAINING

Results = dict[str, dict[str, Any]]
"""Each side's figures for one kind of work."""


def run_side(side: str, size: str, options: argparse.Namespace) -> dict[str, Any]:
    """Return the side's figures for each kind of work that it finished."""
    python = options.unsloth_python if side == "unsloth" else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder) / "figures.json"
        figures.write_text("{}")
        arguments = [side, size, options.device, str(figures), *options.work]
        # With empty caches, the warm-up shows what compiling costs a first run.
        caches = {"TORCHINDUCTOR_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
        offline = {"HF_HUB_OFFLINE": "1", "UNSLOTH_DISABLE_STATISTICS": "1"}
        process = subprocess.run(
            [python, "-m", "benchmarks.gpu_sides", *arguments],
            env=os.environ | offline | ({} if options.keep_caches else caches),
            cwd=Path(__file__).parent.parent,
            capture_output=True,
            text=True,
        )
        if side in OURS:  # Its warnings say where and why it took a slower path.
            print(process.stderr, end="", file=sys.stderr)
        if process.returncode:
            reason = process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}"
            print(f"{size}, {side}: stopped ({reason})", flush=True)
        return json.loads(figures.read_text())


def report(title: str, results: Results, sides: list[str]) -> None:
    print(f"\n{title}")
    for side in sides:
        print(f"  {side:<20} {_describe(results[side]) if side in results else 'not run'}")
    peers = {side: found["seconds"] for side, found in results.items() if side not in OURS}
    if "trunktune" in results and peers:
        fastest = min(peers, key=peers.__getitem__)
        for peer in sorted({fastest, "transformers"} & peers.keys()):
            ratio = peers[peer] / results["trunktune"]["seconds"]
            role = ", the fastest peer that ran" if peer == fastest else ""
            print(f"  trunktune is {ratio:.2f} times as fast as {peer}{role}.", flush=True)


def _describe(found: dict[str, Any]) -> str:
    times = "{:.1f} ms ({:.1f}-{:.1f})".format(
        *(1000 * found[name] for name in ("seconds", "least_seconds", "most_seconds"))
    )
    text = f"{times}, after a warm-up of {found['warm_up_seconds']:.0f} s"
    if "kernels" in found:
        text += f", {found['kernels']} kernels, {found['peak_bytes'] / 1e9:.1f} GB"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    works = [*TRAINING, ANSWERS]
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=["135M", "1B", "8B"])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--work", nargs="+", choices=works, default=works)
    parser.add_argument(
        "--unsloth-python", default=sys.executable, help="Unsloth may need an older transformers."
    )
    parser.add_argument("--keep-caches", action="store_true", help="Reuse compiled kernels.")
    parser.add_argument("--count", action="store_true", help="Count a step's operations on a CPU.")
    options = parser.parse_args()
    if options.count:
        from benchmarks.gpu_operations import print_counts

        print_counts()
        return

    ours_finished = True
    for size in options.sizes:
        by_side = {side: run_side(side, size, options) for side in options.sides}
        for work in options.work:
            results = {side: found[work] for side, found in by_side.items() if work in found}
            report(f"{size}, {work}", results, options.sides)
            ours_finished &= "trunktune" in results or "trunktune" not in options.sides
    sys.exit(0 if ours_finished else 1)


if __name__ == "__main__":
    main()
