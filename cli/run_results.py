"""Read the results of a finished run, for the terminal and for `--summary`."""

from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any

from cli.report import copy_report
from cli.terminal import console, new_table, say, warn
from trunktune.contenders.contender import BASE, CANDIDATE
from trunktune.errors import UserError
from trunktune.flow.jobs import BASE_STEP, CANDIDATE_STEP
from trunktune.metrics import metric_named
from trunktune.reports.call_counts import MISTAKE_TITLES
from trunktune.reports.overview import Outcome
from trunktune.reports.report import ReportManifest
from trunktune.runtime.printing import printable

PREDICTIONS_SHOWN = 3
_COST_ROWS = {
    "seconds": ("seconds per answer", ".2g"),
    "prompt_tokens": ("tokens per prompt", ".0f"),
    "answer_tokens": ("tokens per answer", ".1f"),
}
_ENDING_ROWS = {"token_limit": "hit the token limit", "unanswerable": "not asked"}


class FinishedRun:
    """A ZenML run's outputs. An evaluation passes its `outcome`, which no step of it stores."""

    def __init__(self, run: Any, version: Any, outcome: Outcome | None = None) -> None:
        self.run = run
        self.version = version
        self.outcome = outcome
        self.steps = run.steps
        self.is_training = "finetune" in self.steps
        self.cached_steps = [name for name, step in self.steps.items() if step.status == "cached"]
        self.output = cache(self._load_output)

    def _artifact(self, step: str, name: str) -> Any:
        """Return a step's output artifact, or None if the step did not run or gave none."""
        artifacts = self.steps[step].outputs.get(name) if step in self.steps else None
        return artifacts[-1] if artifacts else None

    def _load_output(self, step: str, name: str) -> Any:
        artifact = self._artifact(step, name)
        return artifact.load() if artifact else None

    @cached_property
    def report_artifact(self) -> Any:
        """The latest report: `promote` stores that of `compare` again, with the outcome."""
        return self._artifact("promote", "report") or self._artifact("compare", "report")

    @cached_property
    def results(self) -> ReportManifest | None:
        return self.report_artifact.load().manifest if self.report_artifact else None

    @cached_property
    def page(self) -> Path | str | None:
        """The report's copy under reports/, or its place in the store if it cannot be copied."""
        if self.report_artifact is None:
            return None
        report = self.report_artifact.load()
        name = f"{self.version.model.name}-{self.version.name}"
        if self.outcome:
            report = report.concluded(self.outcome)
            name += "-evaluation"
        try:
            return copy_report(report, name)
        except UserError:
            return f"{self.report_artifact.uri}/files/report.html"

    def verdict(self) -> Any:
        from zenml_glue.promotion import verdict_artifact

        if self.is_training or self.results is None:
            return self.output("promote", "verdict")
        return verdict_artifact(self.results.verdict, stage=None)

    def scores(self) -> dict[str, dict[str, float]]:
        if self.results:
            return self.results.metrics
        scores = {}
        for contender, step in ((BASE, BASE_STEP), (CANDIDATE, CANDIDATE_STEP)):
            predictions = self.output(step, f"{contender.name}_predictions")
            if predictions and predictions.manifest.items:
                scores[contender.name] = predictions.manifest.scores
        return scores

    def summary(self) -> dict[str, Any]:
        from zenml_glue.manifests import manifest_of

        adapter = self._artifact("finetune", "adapter")
        summary = {
            "run_id": str(self.run.id),
            "model_version": self.version.name if self.version else None,
            "steps": {name: str(step.status) for name, step in self.steps.items()},
            "training": manifest_of(adapter).history.model_dump() if adapter else None,
            "metrics": self.scores(),
            "verdict": self.verdict(),
            "report": str(self.page.resolve()) if isinstance(self.page, Path) else self.page,
        }
        if self.results:
            summary |= self.results.model_dump(include={"costs", "judge", "slices", "labels"})
            summary |= self.results.model_dump(include={"documents"})
            if self.results.tool_calls:
                summary |= self.results.model_dump(include={"tool_calls"})
            if self.results.logged:
                summary |= self.results.model_dump(include={"logged"})
            if self.results.cascade:
                summary["cascade"] = self.results.cascade.summary()
        return summary

    def cached_notes(self) -> list[str]:
        """Return the notes of the cached steps, which print nothing although they still apply."""
        notes: list[str] = []
        for step, name in (("load_data", "dataset"), ("load_tokenizer", "tokenizer")):
            if step in self.cached_steps:
                notes += self.output(step, name).manifest.notes
        if "generate_prompts" in self.cached_steps:
            notes += self.output("generate_prompts", "prompts").manifest.form_notes
        for step in sorted(self.cached_steps):
            if cases := self.output(step, "cases"):
                notes += cases.manifest.notes
        if "tokenize_prompts" in self.cached_steps:
            notes += self.output("tokenize_prompts", "tokens").manifest.omissions()
        return notes


def show_results(finished: FinishedRun) -> None:
    if finished.cached_steps:
        say(f"From the cache: {', '.join(finished.cached_steps)}.", "dim")
    warn(*finished.cached_notes())
    predictions = finished.output(CANDIDATE_STEP, "tuned_predictions")
    if finished.results and finished.results.items:
        if predictions:
            _show_predictions(predictions)
        _show_scores(finished.results)
    if verdict := finished.verdict():
        if predictions.manifest.note:
            warn(predictions.manifest.note)
        _show_checks(verdict)
        if finished.results:
            _show_other_findings(finished.results)
        say()
        if finished.is_training:
            _show_stage(verdict, finished.version)
        elif not predictions.manifest.items:
            say("To evaluate it on other data, name a file with --data.")
    if finished.page:
        say(f"Report: {finished.page}")
    _show_dashboard(finished.run)


def _show_predictions(predictions: Any) -> None:
    def show(label: str, text: str, style: str | None = None) -> None:
        say(f"{label:>9}  {shorten(text, 240, placeholder=' …')}", style)

    answered = (row for row in predictions.lines("predictions") if row["ending"] != "not_asked")
    for row in islice(answered, PREDICTIONS_SHOWN):
        say()
        show("prompt", row["prompt"], "dim")
        if row["references"]:
            show("reference", row["references"][0])
        show(CANDIDATE.name, row["prediction"])


def _show_scores(results: ReportManifest) -> None:
    """Print a table with a column for each contender."""
    table = new_table(f"{results.items:,} test items")
    for contender in results.metrics:
        table.add_column(contender, justify="right")
    columns = results.metrics.values()
    for metric in dict.fromkeys(metric for scores in columns for metric in scores):
        write = metric_named(metric).format_score
        cells = [write(scores[metric]) if metric in scores else "–" for scores in columns]
        table.add_row(printable(metric), *cells)
    for mistake, title in MISTAKE_TITLES.items() if results.tool_calls else ():
        by_contender = (results.tool_calls.get(contender) for contender in results.metrics)
        cells = [str(getattr(counts, mistake)) if counts else "–" for counts in by_contender]
        table.add_row(title, *cells)
    for field, (title, number_format) in _COST_ROWS.items():
        values = [getattr(cost, field) for cost in results.costs.values()]
        if any(values):
            cells = [format(value, number_format) if value else "–" for value in values]
            table.add_row(title, *cells, style="dim")
    for ending, title in _ENDING_ROWS.items():
        counts = [endings.get(ending, 0) for endings in results.endings.values()]
        if any(counts):
            table.add_row(title, *map(str, counts), style="dim")
    say()
    console.print(table)
    say()


def _show_checks(verdict: dict[str, Any]) -> None:
    if seen := verdict["seen_items"]:
        warn(f"A compared model was trained on {seen} of the test items, so they are left out.")
    for check in verdict["checks"]:
        if check["passed"]:
            say(f"passed  {check['name']}: {check['reason']}")
        else:
            say(f"FAILED  {check['name']}: {check['reason']}", "bold")


def _show_other_findings(results: ReportManifest) -> None:
    """Print the findings that are not checks, and so cannot block a promotion."""
    for name, match in results.verdict.other_matches.items():
        say(f"shown   {name}: {match.reason}", "yellow" if match.warning else "dim")
    for name, tally in results.judge.items():
        say(
            f"judge   {name}: {tally.wins} wins, {tally.ties} ties, {tally.losses} losses; "
            f"{tally.contradictions} contradictions, {tally.unreadable} unreadable replies; "
            f"{tally.candidate_length:.0f} words against {tally.contender_length:.0f}.",
            "dim",
        )
    if logged := results.logged:
        say(f"{logged.agreement_sentence()} {logged.bill_sentence()}".strip())
    if cascade := results.cascade:
        say(cascade.share_sentence(), "yellow" if cascade.replaces_little else "bold")
        if cascade.has_price:
            say(f"{cascade.bill_sentence()} {cascade.speed_sentence()}".strip())
    if results.labels:
        for coverage in results.labels.coverage[1:]:
            say(coverage.sentence())
    if results.documents:
        for share in results.documents.without_review:
            say(share.sentence())
    for data_slice in results.slices:
        if data_slice.worse_than:
            warn(
                f"Where {data_slice.column} is '{data_slice.value}' ({data_slice.items:,} items), "
                f"it is significantly worse than {' and '.join(data_slice.worse_than)}."
            )


def _show_stage(verdict: dict[str, Any], version: Any) -> None:
    name = f"Version {version.name} of {version.model.name}"
    is_among_checks = any(check["name"] == "export" for check in verdict["checks"])
    if verdict["export"] and not is_among_checks:
        say(verdict["export"])
    if verdict["promoted"]:
        say(f"{name} is now in {verdict['stage']}.", "bold green")
    else:
        say(f"{name} is stored, but not promoted." if verdict["stage"] else f"{name} is stored.")


def _show_dashboard(run: Any) -> None:
    from zenml_glue.private import get_run_url

    local_url = f"http://127.0.0.1:8237/projects/{run.project.name}/runs/{run.id}"
    where = get_run_url(run) or f"run `zenml login --local`, then open {local_url}"
    say(f"Dashboard: {where}")
