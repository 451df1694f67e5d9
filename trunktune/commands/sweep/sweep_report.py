"""Present a finished sweep as a table, conclusions, a page and an entry of `--summary`."""

from typing import Any

from trunktune.commands.sweep.grid import SAMPLE_RATE_KEY, as_set_arguments
from trunktune.commands.sweep.halving import Sweep, Trial
from trunktune.reports.charts import learning_curve
from trunktune.reports.html import render_html


def summarize_trials(sweep: Sweep) -> list[dict[str, Any]]:
    """Return the `trials` of `--summary`, in the order of `--try`."""
    best = sweep.ranked()[0]
    return [
        {
            "changes": trial.changes,
            "validation": sweep.score(trial),
            "chosen": trial is best,
            "share_trained": trial.share,
            "failure": trial.failure or None,
        }
        for trial in sweep.trials
    ]


def ranking_rows(sweep: Sweep) -> list[dict[str, str]]:
    ranked = sweep.ranked()
    rows = []
    for trial in ranked + [trial for trial in sweep.trials if trial.failure]:
        row = {key: str(value) for key, value in trial.changes.items()}
        row[sweep.metric.name] = ""
        if not trial.failure:
            low, high = sweep.interval(trial)
            write = sweep.metric.format_score
            score = write(sweep.score(trial) or 0)
            row[sweep.metric.name] = f"{score} ({write(low)} to {write(high)})"
        rows.append(row | {"outcome": _outcome(sweep, trial, ranked[0])})
    return rows


def sweep_conclusions(sweep: Sweep) -> list[str]:
    ranked = sweep.ranked()
    best, *others = ranked
    lines = [f"The best on {len(sweep.groups()):,} validation items: {describe_trial(best)}."]
    if sweep.has_few_items:
        lines.append("Those are too few to tell trials apart. Raise data.validation_fraction.")
    close = [trial for trial in others if trial.share == 1 and sweep.are_within_noise(best, trial)]
    if close:
        lines.append(f"Its lead over {' and '.join(map(describe_trial, close))} may be chance.")
    curve = _learning_curve_trials(sweep)
    if len(curve) > 1:
        smaller, largest = curve[-2:]
        is_ahead = ranked.index(largest) < ranked.index(smaller)
        if is_ahead and not sweep.are_within_noise(largest, smaller):
            finding = "improved significantly, so more data is likely to help"
        else:
            finding = "did not improve significantly, so nothing shows that more data would help"
        lines.append(
            f"From {smaller.records:,} to {largest.records:,} training records it {finding}."
        )
    failed = [trial for trial in sweep.trials if trial.failure]
    return lines + [f"{describe_trial(trial)} failed: {trial.failure}" for trial in failed]


def render_sweep_page(sweep: Sweep) -> str:
    points = [
        (trial.records, sweep.score(trial) or 0, *sweep.interval(trial))
        for trial in _learning_curve_trials(sweep)
    ]
    chart = {"chart": learning_curve(points, sweep.metric.name)} if points else {}
    lines = sweep_conclusions(sweep)
    return render_html("table.html", lines=lines, rows=ranking_rows(sweep), **chart)


def describe_trial(trial: Trial) -> str:
    return ", ".join(as_set_arguments(trial.changes))


def _outcome(sweep: Sweep, trial: Trial, best: Trial) -> str:
    if trial.failure:
        return "failed"
    if trial is best:
        return "chosen"
    if trial.share < 1:
        return f"stopped at {trial.share:.0%}"
    return "within noise" if sweep.are_within_noise(best, trial) else "worse"


def _learning_curve_trials(sweep: Sweep) -> list[Trial]:
    """Return the trials that differ from the best only in their amount of data, smallest first."""
    ranked = sweep.ranked()
    if SAMPLE_RATE_KEY not in ranked[0].changes:
        return []
    any_rate = {SAMPLE_RATE_KEY: None}
    alike = [trial for trial in ranked if trial.changes | any_rate == ranked[0].changes | any_rate]
    return sorted(alike, key=lambda trial: trial.records)
