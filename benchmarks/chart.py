"""The chart of docs/performance.md: `python -m benchmarks.chart FIGURES.json CHART.png`."""

import json
import sys
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

TITLES = {
    "viggo": "ViGGO",
    "chained": "Chained chats",
    "grammar": "Grammar",
    "dpo": "DPO",
    "rlhf": "RLHF",
    "answers": "Greedy answers",
}
BARS = {"float32": (-0.19, "#2b6cb0"), "bfloat16": (0.19, "#dd8a1e")}


def main(figures: str, chart: str) -> None:
    races = json.loads(Path(figures).read_bytes())
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for row, work in enumerate(TITLES):
        for precision, (offset, colour) in BARS.items():
            if race := races.get(f"{work} {precision}"):
                ratios, y = race["ratios"], row + offset
                axes.barh(y, median(ratios), 0.36, color=colour, label=None if row else precision)
                axes.plot([min(ratios), max(ratios)], [y, y], color="black", linewidth=1)
                axes.text(max(ratios) + 0.08, y, f"{median(ratios):.1f}×", va="center", size=9)
    axes.axvline(1, color="grey", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(TITLES)), TITLES.values())
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xlabel("Speed, as a multiple of the peer's at its fastest setting")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(chart, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
