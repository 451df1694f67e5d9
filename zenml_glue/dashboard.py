"""Write what only the dashboard shows: a run's outcome, and lines in its steps' logs."""

import logging
from typing import Any

from zenml import add_tags, get_step_context, log_metadata
from zenml.enums import ExecutionStatus
from zenml.models import PipelineRunResponse

from trunktune.evaluation.verdict import Verdict
from trunktune.reports.overview import Outcome
from zenml_glue.private import publish_pipeline_run_status_update

# The terminal has a progress bar and its own verdict, and prints nothing that has this name.
step_log = logging.getLogger("step_log")

STEPS_BETWEEN_LINES = 10
MAX_STATUS_LENGTH = 255
_UNLOGGED_FIGURES = ("epoch", "records", "seconds")


class CurveLog:
    """Logs the first and the last training step, every tenth step, and each validation."""

    def __init__(self) -> None:
        self._skipped_line: str | None = None

    def add(self, step: int, figures: dict[str, float]) -> None:
        listed = ", ".join(
            f"{name.replace('eval_', 'validation ')} {value:.4g}"
            for name, value in figures.items()
            if name not in _UNLOGGED_FIGURES
        )
        line = f"Step {step}: {listed}"
        if "loss" in figures:
            self._skipped_line = line
            if step == 1 or step % STEPS_BETWEEN_LINES == 0:
                self.flush()
        else:
            self.flush()
            step_log.info(line)

    def flush(self) -> None:
        """Log the latest training step, unless it has been logged."""
        if self._skipped_line:
            step_log.info(self._skipped_line)
            self._skipped_line = None


def record_outcome(outcome: Outcome, verdict: Verdict, metadata: dict[str, Any]) -> None:
    """Log the verdict in the running step, and give its run tags and metadata."""
    headline = outcome.headline(verdict.passed)
    for check in verdict.checks:
        step_log.info(f"{'passed' if check.passed else 'FAILED'}  {check.name}: {check.reason}")
    if not verdict.checks:
        step_log.info(verdict.reason)
    step_log.info(f"{headline}.")
    run_id = get_step_context().pipeline_run.id
    summary: dict[str, Any] = {"outcome": headline, "version": outcome.version}
    log_metadata(metadata=summary | metadata, run_id_name_or_prefix=run_id)
    result_tag = "promoted" if outcome.promoted else "not-promoted"
    add_tags(tags=[result_tag, f"version:{outcome.version}"], run=run_id)


def show_outcome_as_status(run: PipelineRunResponse, headline: str) -> None:
    """Have a completed run's page show the headline in place of "completed".

    No step can do this, because ZenML clears the text when the run ends. Nor can a run be renamed.
    """
    if run.status == ExecutionStatus.COMPLETED:
        publish_pipeline_run_status_update(run.id, run.status, headline[:MAX_STATUS_LENGTH])
