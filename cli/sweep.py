"""`sweep`: run a trial for each combination of settings, and then train with the best."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cli.options import ConfigOptions, check_summary, summary_option, with_config
from cli.terminal import print_table, say, warn
from cli.train import run_training
from trunktune.errors import UserError
from trunktune.runtime.error_causes import is_full_disk
from trunktune.runtime.printing import printable

if TYPE_CHECKING:
    from trunktune.commands.sweep.halving import Sweep, Trial


@click.command()
@with_config
@click.option(
    "--try",
    "tries",
    metavar="KEY=V1,V2",
    multiple=True,
    required=True,
    help="The values to try for a parameter. May be repeated.",
)
@summary_option
def sweep(options: ConfigOptions, tries: tuple[str, ...], summary: Path | None) -> None:
    """Try settings on validation data, and train with the best."""
    options.read()  # The config must be valid without the trials' settings too.
    from trunktune.commands.sweep import grid
    from trunktune.commands.sweep.halving import Sweep, Trial
    from trunktune.commands.sweep.sweep_report import (
        describe_trial,
        render_sweep_page,
        summarize_trials,
    )
    from trunktune.flow.derived import main_metric
    from trunktune.flow.input_files import input_files
    from trunktune.metrics import metric_named
    from trunktune.runtime.outputs import check_output, write_text_output

    trials = [Trial(changes) for changes in grid.parse_grid(tries)]
    files = [options.read(*grid.as_set_arguments(trial.changes)) for trial in trials]
    configs = [file.parameters for file in files]
    metric = metric_named(main_metric(configs[0]))
    grid.check_comparable(configs, metric)
    page = Path("reports") / (re.sub(r"[^\w-]+", "-", files[0].model_name) + "-sweep.html")
    for file in files:
        check_summary(summary, file)
        check_output(page, input_files(file))
    search = Sweep(trials, metric, grid.have_comparable_losses(configs))

    def attempt(trial: Trial, share: float) -> None:
        _run_trial(options, trial, share)
        # Raw text is scored by loss alone, which shows only once a trial has run.
        if trial.results and search.metric.name not in trial.results.statistics:
            search.metric = metric_named(trial.results.manifest.metrics[0])
            grid.check_comparable(configs, search.metric)

    search.run(attempt)
    if not search.ranked():
        first = trials[0]
        raise UserError(f"Every trial failed. The first, {describe_trial(first)}: {first.failure}")
    write_text_output(page, render_sweep_page(search), input_files(files[0]))
    _report_sweep(search, page)
    best = options.read(*grid.as_set_arguments(search.ranked()[0].changes))
    run_training(best, no_cache=False, summary=summary, trials=summarize_trials(search))


def _run_trial(options: ConfigOptions, trial: "Trial", share: float) -> None:
    """Train for this share of the full steps, and record the results or the failure in `trial`."""
    from zenml.exceptions import RunInterruptedException, RunStoppedException

    from cli.runs import prepare_training
    from trunktune.commands.sweep.grid import as_set_arguments, shorter_training
    from trunktune.commands.sweep.sweep_report import describe_trial

    settings = as_set_arguments(trial.changes)
    file = options.read(*settings)
    if share < 1:
        file = options.read(*settings, shorter_training(file.parameters.training, share))
    duration = f", for {share:.0%} of its steps" if share < 1 else ""
    say(f"Trying {describe_trial(trial)}{duration}.", "bold")
    try:
        submit = prepare_training(file, no_cache=False, trial=trial.changes | {"share": share})
        _record_results(trial, submit())
    except (RunInterruptedException, RunStoppedException):
        raise
    except Exception as error:
        from trunktune.commands.sweep.failures import is_fault_of_the_settings  # It loads torch.

        cause = str(error) or type(error).__name__
        if not is_fault_of_the_settings(error, file.parameters.training.processes == 1):
            advice = "The disk has no space left. " if is_full_disk(error) else ""
            raise click.ClickException(
                f"The sweep stopped at {describe_trial(trial)}: {printable(cause)}\n{advice}"
                "Once that is fixed, the same command resumes it."
            ) from error
        trial.failure = cause
        trial.results = None
        warn(f"The trial failed: {trial.failure}")
    trial.share = share


def _record_results(trial: "Trial", run: Any) -> None:
    if not run.status.is_successful:
        raise _error_of(run)
    trial.results = run.steps["evaluate_trial"].output.load().results()
    trial.records = run.steps["tokenize_prompts"].output.run_metadata["train"]["records"]
    history = trial.results.manifest.history
    if history and history.validation and history.watched == "loss":
        _, last_loss = history.validation[-1]
        trial.loss = dict(history.validation).get(history.kept_step, last_loss)


def _error_of(run: Any) -> Exception:
    """Rebuild the error of a remote run, which is known only from what its step has recorded."""
    for step in run.steps.values():
        if failure := step.exception_info:
            return RuntimeError(failure.message or failure.traceback)
    return RuntimeError(f"Its run {run.name} is {run.status}, but a sweep needs a completed run.")


def _report_sweep(search: "Sweep", page: Path) -> None:
    from trunktune.commands.sweep import sweep_report

    rows = sweep_report.ranking_rows(search)
    say()
    print_table(rows[0].keys(), [row.values() for row in rows])
    say()
    for sentence in sweep_report.sweep_conclusions(search):
        say(sentence)
    say(f"The sweep's report: {page}\n")
