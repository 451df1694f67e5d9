"""What a finished run came to, for the terminal and for `--summary`."""

from functools import cache
from itertools import islice
from textwrap import shorten
from typing import Any

from cli.terminal import console, say, table
from trunktune.prompts.view import losses_in_words, printable

PREDICTIONS_SHOWN = 3


class Outcome:
    def __init__(self, run: Any, version: Any) -> None:
        self.run, self.version, self.steps = run, version, run.steps
        self.output = cache(self._output)

    def _output(self, step: str, name: str) -> Any:
        """None if the step did not run, or gave nothing."""
        stored = self.steps[step].outputs.get(name) if step in self.steps else None
        return stored[-1].load() if stored else None

    def predictions(self) -> dict[str, Any]:
        found = {
            name: self.output(f"evaluate_{name}", f"{name}_predictions")
            for name in ("base", "incumbent", "tuned")
        }
        return {name: own for name, own in found.items() if own and own.facts["items"]}

    def summary(self) -> dict[str, Any]:
        adapter = self.output("finetune", "adapter")
        return {
            "run_id": str(self.run.id),
            "model_version": self.version and self.version.name,
            "steps": {name: str(step.status) for name, step in self.steps.items()},
            "training": adapter and adapter.facts["history"],
            "metrics": {name: own.facts["scores"] for name, own in self.predictions().items()},
            "verdict": self.output("promote", "verdict"),
        }

    def cached_notes(self) -> list[str]:
        """A cached step prints nothing, and what it dropped is still dropped."""
        cached = {name for name, step in self.steps.items() if step.status == "cached"}
        notes: list[str] = []
        for step, name in {"load_data": "dataset", "load_tokenizer": "tokenizer"}.items():
            notes += self.output(step, name).facts["notes"] if step in cached else []
        if "tokenize_prompts" in cached:
            notes += losses_in_words(self.output("tokenize_prompts", "tokens").facts["splits"])
        return notes


def show(outcome: Outcome) -> None:
    if cached := [name for name, step in outcome.steps.items() if step.status == "cached"]:
        say(f"From the cache: {', '.join(cached)}.", "dim")
    for note in outcome.cached_notes():
        say(note, "yellow")
    if predictions := outcome.predictions():
        _show_predictions(predictions.get("tuned"))
        _show_scores(predictions)
    if verdict := outcome.output("promote", "verdict"):
        _show_verdict(verdict, outcome.version)
    elif "finetune" not in outcome.steps and outcome.run.status.is_successful:
        _show_overlap(outcome)
    if report := outcome.steps.get("compare") and outcome.steps["compare"].outputs.get("report"):
        say(f"Report: {report[-1].uri}/files/report.html")
    _show_dashboard(outcome.run)


def _show_predictions(tuned: Any) -> None:
    rows = (
        (row for row in tuned.lines("predictions") if row["ending"] != "not_asked") if tuned else []
    )
    for row in islice(rows, PREDICTIONS_SHOWN):
        say()
        texts = {
            "prompt": row["prompt"],
            **dict(zip(["reference"], row["references"], strict=False)),
        }
        for name, text in (texts | {"tuned": row["prediction"]}).items():
            say(f"{name:>9}  {shorten(text, 240, placeholder=' …')}", "dim" * (name == "prompt"))


def _show_scores(predictions: dict[str, Any]) -> None:
    first = next(iter(predictions.values())).facts
    scores = table(f"{first['items']:,} test items")
    for name in predictions:
        scores.add_column(name, justify="right")
    for metric in first["scores"]:
        values = (f"{own.facts['scores'][metric]:.3f}" for own in predictions.values())
        scores.add_row(printable(metric), *values)
    if "reward" in first["scores"]:
        lengths = (f"{own.facts['answer_tokens'] or 0:.1f}" for own in predictions.values())
        scores.add_row("tokens per answer", *lengths, style="dim")
    for ending, words in {"token_limit": "hit the token limit", "unanswerable": "no room"}.items():
        counts = [own.facts["endings"].get(ending, 0) for own in predictions.values()]
        if any(counts):
            scores.add_row(words, *map(str, counts), style="dim")
    say()
    console.print(scores)
    say()


def _show_verdict(verdict: dict[str, Any], version: Any) -> None:
    if verdict["seen_items"]:
        say(f"{verdict['seen_items']} test prompts were trained on, and are left out.", "yellow")
    say(verdict["reason"], "bold")
    name = f"Version {version.name} of {version.model.name}"
    if verdict["promoted"]:
        say(f"{name} is now in {verdict['stage']}.", "bold green")
        if verdict["export"]:
            say(verdict["export"])
    else:
        say(f"{name} is stored" + ", and not promoted" * bool(verdict["stage"]) + ".")


def _show_overlap(outcome: Outcome) -> None:
    if not (tuned := outcome.predictions().get("tuned")):
        say("The data has no test split, so nothing was scored. Name a file with --data.", "yellow")
        return
    seen = outcome.version.get_artifact("adapter").load().seen_prompts()
    if count := sum(row["prompt_hash"] in seen for row in tuned.lines("predictions")):
        say(f"The model was trained on {count} of these prompts.", "yellow")


def _show_dashboard(run: Any) -> None:
    from zenml.utils.dashboard_utils import get_run_url

    local = f"http://127.0.0.1:8237/projects/{run.project.name}/runs/{run.id}"
    say(f"Dashboard: {get_run_url(run) or f'run `zenml login --local`, then open {local}'}")
