"""Store predictions, the judge's results and reports."""

from itertools import islice
from typing import Any

from zenml.enums import ArtifactType

from materializers.folders import FolderMaterializer
from trunktune.evaluation.judge.judgements import Judgements
from trunktune.evaluation.predictions import Predictions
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
        total = data.manifest.items
        scores = format_scores(data.manifest.scores)
        split = data.manifest.split
        summary = f"Scores on {total:,} {split} items: {scores}." if rows else "Nothing was scored."
        return render_html("table.html", lines=[summary], rows=rows, total=total)

    def extract_metadata(self, data: Predictions) -> dict[str, Any]:
        return {"items": data.manifest.items, **data.manifest.scores}


class JudgementsMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Judgements,)

    def preview(self, data: Judgements) -> str:
        rows = [{"against": name, **dict(tally)} for name, tally in data.manifest.tallies.items()]
        return render_html("table.html", lines=[f"The judge is {data.manifest.model}."], rows=rows)


class ReportMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Report,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA_ANALYSIS

    def preview(self, data: Report) -> str:
        return data.preview(f"{self.uri}/files/report.html")

    def extract_metadata(self, data: Report) -> dict[str, Any]:
        return {"verdict": data.manifest.verdict.reason, **data.manifest.metrics}
