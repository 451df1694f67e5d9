"""Store predictions, the judge's results and reports."""

from itertools import islice
from typing import Any

from zenml.enums import ArtifactType

from materializers.folders import FolderMaterializer
from trunktune.contenders.contender import Role
from trunktune.evaluation.judge.judgements import Judgements
from trunktune.evaluation.predictions import Predictions, PredictionsManifest, unbundle
from trunktune.metrics import format_scores
from trunktune.reports.html import render_html
from trunktune.reports.report import Report

MAX_PREVIEW_PREDICTIONS = 50


class PredictionsMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Predictions,)

    def preview(self, data: Predictions) -> str:
        rows = [
            {
                "prompt": row["prompt"],
                "reference": row["references"][0] if row["references"] else "",
                "prediction": row["prediction"],
            }
            for row in islice(data.lines("predictions"), MAX_PREVIEW_PREDICTIONS)
        ]
        manifest = data.manifest
        others = [part.manifest for part in unbundle([data]) if part.path != data.path]
        if manifest.contender or manifest.items:
            heading = f"Answers of {_whose(manifest)}"
            if manifest.suite:
                heading += f" in the suite {manifest.name}"
            lines = [f"{_describe_scores(manifest)}."]
        else:
            heading = "No version to replace"
            lines = ["The stage had no other version, so there are no answers."]
        lines += [
            f"The artifact's folder also has the answers of {_whose(other)}. "
            f"{_describe_scores(other)}."
            for other in others
        ]
        total = manifest.items
        return render_html("table.html", heading=heading, lines=lines, rows=rows, total=total)

    def extract_metadata(self, data: Predictions) -> dict[str, Any]:
        return {"items": data.manifest.items, **data.manifest.scores}


class JudgementsMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Judgements,)

    def preview(self, data: Judgements) -> str:
        rows = [{"against": name, **dict(tally)} for name, tally in data.manifest.tallies.items()]
        heading = "The tuned model's wins, ties and losses"
        lines = [f"The judge is {data.manifest.model}."]
        return render_html("table.html", heading=heading, lines=lines, rows=rows)


class ReportMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Report,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA_ANALYSIS

    def preview(self, data: Report) -> str:
        return data.preview(f"{self.uri}/files/report.html")

    def extract_metadata(self, data: Report) -> dict[str, Any]:
        return {"verdict": data.manifest.verdict.reason, **data.manifest.metrics}


def _whose(manifest: PredictionsManifest) -> str:
    if manifest.contender is None:
        return "this trial's model"
    match manifest.contender.role:
        case Role.CANDIDATE:
            return "the tuned model"
        case Role.RIVAL:
            return f"the rival {manifest.contender.name}"
        case Role.DEPLOYED:
            return f"the stored version {manifest.version}"
        case Role.CONSTANT:
            return "the constant baseline"
        case Role.BASE:
            return manifest.title or "the base model"


def _describe_scores(manifest: PredictionsManifest) -> str:
    if not manifest.items:
        return f"Nothing was scored. {manifest.obstacle or ''}".rstrip(". ")
    items = "cases" if manifest.suite else f"{manifest.split} items"
    return f"Scores on {manifest.items:,} {items}: {format_scores(manifest.scores)}"
