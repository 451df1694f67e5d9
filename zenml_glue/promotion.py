"""Act on a verdict: add the last checks, set the version's stage, and record the result."""

from functools import reduce
from typing import Any

from zenml import get_step_context, log_metadata, save_artifact
from zenml.client import Client
from zenml.models import ModelVersionResponse

from materializers.results import ReportMaterializer
from trunktune.evaluation.matches import OVERRULE_HINT
from trunktune.evaluation.verdict import Check, Verdict
from trunktune.reports.overview import Outcome
from trunktune.reports.report import Report
from zenml_glue import registry
from zenml_glue.alerts import alert
from zenml_glue.dashboard import record_outcome
from zenml_glue.this_run import config_of_this_run, manifest_of_the_candidate

TEST_SAMPLE_SIZE = 20
"""A version records this many test conversations, so that later runs recognise its test set."""


def verdict_artifact(
    verdict: Verdict, stage: str | None, promoted: bool = False, export: str | None = None
) -> dict[str, Any]:
    """Return the `verdict` artifact. `export` tells where the export is and how its check went."""
    return {
        "format_version": 1,
        "promoted": promoted,
        **verdict.model_dump(mode="json"),
        "stage": stage,
        "export": export,
    }


class Promotion:
    """The promotion of the running pipeline's model version. Hold the promotion lock to use it."""

    def __init__(self, report: Report, stage: str | None) -> None:
        self.report = report
        self.stage = stage
        self.model = get_step_context().model
        candidate = manifest_of_the_candidate()
        self.weights_digest = candidate.weights_digest
        self.learning_rate = candidate.history.learning_rate
        self.added_checks: list[Check] = []
        self.export_note: str | None = None

    @property
    def verdict(self) -> Verdict:
        return reduce(Verdict.with_check, self.added_checks, self.report.manifest.verdict)

    @property
    def should_promote(self) -> bool:
        return bool(self.stage) and self.verdict.passed

    @property
    def version(self) -> ModelVersionResponse:
        return Client().get_model_version(model_version_name_or_number_or_id=self.model.id)

    def is_outdated_by(self, staged: registry.StagedVersion) -> bool:
        """Return whether the report compared with other versions than are deployed now."""
        compared = self.report.manifest
        production = staged.production.version if staged.production else None
        return staged.version != compared.incumbent or production != compared.production

    def results(self, promoted: bool = False) -> dict[str, Any]:
        verdict = verdict_artifact(self.verdict, self.stage, promoted, self.export_note)
        return {"metrics": self.report.manifest.metrics, "verdict": verdict}

    def check_rollbacks(self) -> None:
        """Add a failed check if the candidate has the weights of a version that was rolled back."""
        if not self.should_promote:
            return
        versions = registry.versions_of(self.model.name)
        for version in registry.rolled_back_versions(versions):
            if version.run_metadata.get("weights") == self.weights_digest:
                reason = f"It is the same as version {version.name}, which was rolled back."
                check = Check(name="rollback", passed=False, reason=f"{reason} {OVERRULE_HINT}")
                self.added_checks.append(check)
                return

    def check_is_new(self, staged: registry.StagedVersion) -> None:
        """Add a failed check if the candidate has the weights of the version in the stage.

        Under a negative `min_gain`, a scheduled run on unchanged data would otherwise promote a
        copy each time, and there would soon be only copies to roll back to.
        """
        if not self.should_promote or not staged.version:
            return
        deployed = registry.find_version(self.model.name, staged.version, None)
        if deployed.run_metadata.get("weights") == self.weights_digest:
            reason = f"It is the same as version {deployed.name}, which stays in {self.stage}."
            check = Check(name="unchanged", passed=False, reason=f"{reason} {OVERRULE_HINT}")
            self.added_checks.append(check)

    def add_export_result(self, destination: str, result: str, summary: str) -> None:
        """An export whose own check was not run adds no check, since it has not passed one."""
        if result == "failed":
            reason = f"{summary} {destination} is left as it was. `promote --force` overrules this."
            self.added_checks.append(Check(name="export", passed=False, reason=reason))
            return
        self.export_note = f"Exported to {destination}. {summary}"
        if result == "passed":
            self.added_checks.append(Check(name="export", passed=True, reason=self.export_note))

    def finish(self) -> dict[str, Any]:
        """Promote if every check passed, and return the `verdict` artifact.

        The results are recorded here, because a cached step would not put them on this version.
        """
        promoted = self.should_promote
        if promoted:
            registry.put_in_stage(self.version, str(self.stage))
        outcome = Outcome(
            model=self.model.name,
            version=str(self.version.name),
            trained_on=config_of_this_run().data.source,
            stage=self.stage,
            promoted=promoted,
        )
        final_report = self.report.concluded(outcome, self.verdict)
        save_artifact(final_report, "report", materializer=ReportMaterializer)
        results = self.results(promoted)
        groups = sorted({row["group"] for row in self.report.lines("predictions")})
        sample = groups[:TEST_SAMPLE_SIZE]
        metadata = {**results, "weights": self.weights_digest, "test_sample": sample}
        log_metadata(metadata=metadata, infer_model=True)
        record_outcome(outcome, self.verdict, results | {"learning_rate": self.learning_rate})
        status = f"is now in {self.stage}" if promoted else "is not promoted"
        alert(f"{self.verdict.reason} {outcome.subject} {status}.")
        return results["verdict"]
