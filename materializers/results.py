"""Predictions and reports."""

from itertools import islice
from typing import Any

from zenml.enums import ArtifactType

from materializers.folders import FolderMaterializer
from trunktune.evaluation.predictions import Predictions
from trunktune.evaluation.report import Report
from trunktune.pages import render_page

PREDICTIONS_SHOWN = 50


class PredictionsMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Predictions,)

    def preview(self, data: Predictions) -> str:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in data.facts["scores"].items())
        rows = [
            {
                "prompt": row["prompt"],
                "reference": "".join(row["references"][:1]),
                "prediction": row["prediction"],
            }
            for row in islice(data.lines("predictions"), PREDICTIONS_SHOWN)
        ]
        line = f"{data.facts['items']:,} test items: {scores}." if rows else "Nothing was scored."
        return render_page("table.html", lines=[line], rows=rows)

    def extract_metadata(self, data: Predictions) -> dict[str, Any]:
        return {"items": data.facts["items"], **data.facts["scores"]}


class ReportMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Report,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.DATA_ANALYSIS

    def preview(self, data: Report) -> str:
        return (data.path / "report.html").read_text(encoding="utf-8")

    def extract_metadata(self, data: Report) -> dict[str, Any]:
        return {"verdict": data.facts["verdict"]["reason"], **data.facts["metrics"]}
