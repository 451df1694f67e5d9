"""Define the stored report, which a later step can preview, or conclude with the outcome."""

import html
import re
import shutil
from typing import Self

from trunktune.answers.json_report import JsonReport
from trunktune.answers.label_report import LabelReport
from trunktune.artifacts import Artifact, Stored
from trunktune.contenders.contender import BASE, INCUMBENT
from trunktune.evaluation.label_drift import LabelDrift
from trunktune.evaluation.logged_answers import LoggedAnswers
from trunktune.evaluation.predictions import Cost, Tally
from trunktune.evaluation.slices import Slice
from trunktune.evaluation.verdict import Verdict
from trunktune.reports.call_counts import CallCounts
from trunktune.reports.cascade_report import CascadeReport
from trunktune.reports.html import render_html
from trunktune.reports.overview import Outcome, Overview
from trunktune.runtime.local_files import scratch_folder

_OVERVIEW_MARKER = "<!-- overview -->"


class ReportManifest(Stored):
    """The mappings are by contender. `incumbent` and `production` are versions."""

    verdict: Verdict
    incumbent: str | None
    production: str | None = None
    metrics: dict[str, dict[str, float]]
    endings: dict[str, dict[str, int]]
    items: int
    costs: dict[str, Cost] = {}
    judge: dict[str, Tally] = {}
    suites: dict[str, str] = {}
    """The headline of each suite that has cases to list, by the suite's name."""
    slices: list[Slice] = []
    weeks: list[Slice] = []
    label_drift: LabelDrift | None = None
    labels: LabelReport | None = None
    documents: JsonReport | None = None
    tool_calls: dict[str, CallCounts] = {}
    cascade: CascadeReport | None = None
    logged: LoggedAnswers | None = None
    overview: Overview | None = None
    outcome: Outcome | None = None

    @property
    def main_opponent(self) -> str:
        return INCUMBENT.name if self.incumbent else BASE.name


class Report(Artifact[ReportManifest]):
    """The folder holds `report.html`, and all answers in `predictions.jsonl` and `.csv`."""

    MANIFEST_TYPE = ReportManifest

    @property
    def page(self) -> str:
        return (self.path / "report.html").read_text(encoding="utf-8")

    def preview(self, location: str) -> str:
        """Return a small page without JavaScript. `location` is where the full page is."""
        worst = list(self.lines("worst"))
        return render_html("preview.html", report=self.manifest, worst=worst, location=location)

    def concluded(self, outcome: Outcome, verdict: Verdict | None = None) -> Self:
        """Return a copy whose first screen says what came after the comparison."""
        if self.manifest.overview is None:  # An early release's page has no screen to replace.
            return self
        changes = {"outcome": outcome, "verdict": verdict or self.manifest.verdict}
        manifest = self.manifest.model_copy(update=changes)
        folder = shutil.copytree(self.path, scratch_folder(), dirs_exist_ok=True)
        before, _, after = self.page.split(_OVERVIEW_MARKER)
        title = f"<title>trunktune: {html.escape(outcome.subject)}</title>"
        before = re.sub("<title>.*</title>", lambda _: title, before, count=1)
        parts = [before, render_html("overview.html", report=manifest), after]
        (folder / "report.html").write_text(_OVERVIEW_MARKER.join(parts), encoding="utf-8")
        return self.seal(folder, manifest)
