"""Find the runs that are still going, and what they use.

ZenML shows a run that was killed outright as running for ever, so its status does not decide.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any
from uuid import UUID

from zenml.client import Client
from zenml.models import PipelineRunResponse, StepRunResponse

from zenml_glue.private import depaginate
from zenml_glue.training_watcher import was_killed_here

MAX_SILENCE = timedelta(days=30)


@dataclass(frozen=True)
class LiveRun:
    run: PipelineRunResponse
    steps: list[StepRunResponse]

    def artifact_ids(self) -> set[UUID]:
        """Return what its steps have read or made, and the stored artifacts that it was given."""
        ids = {
            artifact.id
            for step in self.steps
            for artifact in chain(*step.inputs.values(), *step.outputs.values())
        }
        parameters: dict[str, Any] = self.run.config.parameters or {}
        given = [parameters.get("start_id")]
        if self.run.pipeline and self.run.pipeline.name == "evaluation":
            given += parameters.get("version", {}).get("artifacts", {}).values()
        return ids | {UUID(str(artifact_id)) for artifact_id in given if artifact_id}


def live_runs() -> list[LiveRun]:
    """Return the project's unfinished runs, except those that are known or taken to be dead."""
    client = Client()
    found = []
    for run in depaginate(client.list_pipeline_runs, in_progress=True, hydrate=True):
        steps = depaginate(client.list_run_steps, pipeline_run_id=run.id, hydrate=True)
        last_change = max([run.updated, *(step.updated for step in steps)]).replace(tzinfo=UTC)
        is_silent = datetime.now(UTC) - last_change > MAX_SILENCE
        if not is_silent and not any(map(was_killed_here, steps)):
            found.append(LiveRun(run, steps))
    return found
