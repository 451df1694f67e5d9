"""Store tokenizers, tuned models and their cascades."""

from pathlib import Path
from typing import Any

from zenml.enums import ArtifactType

from materializers.folders import FolderMaterializer
from trunktune.models.cascade import Cascade
from trunktune.models.stored import TunedModel
from trunktune.prompts.tokenizer import ChatTokenizer
from trunktune.reports.html import render_html


class TokenizerMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (ChatTokenizer,)

    def preview(self, data: ChatTokenizer) -> str:
        lines = [f"Answers stop at the token ids {data.manifest.stop_ids}.", *data.manifest.notes]
        template = (data.path / "chat_template.jinja").read_text(encoding="utf-8")
        heading = "The chat template"
        return render_html("table.html", heading=heading, lines=lines, rows=[], source=template)


class TunedModelMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (TunedModel,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def preview(self, data: TunedModel) -> str:
        from trunktune.reports.charts import training_chart  # matplotlib is slow to import.

        if data.is_foreign:
            summary = "This adapter was read from a folder, so it has no training history."
            return render_html("table.html", heading="The starting model", lines=[summary], rows=[])
        manifest = data.manifest
        history = manifest.history
        base_path = Path(manifest.base_model.id)
        base = base_path.name if base_path.is_absolute() else manifest.base_model.id
        rate = (
            f", at a learning rate of {history.learning_rate:.2g}" if history.learning_rate else ""
        )
        lines = [
            f"It was trained with {manifest.training.objective} for {len(history.losses):,} steps "
            f"on {history.describe_records(manifest.records)}{rate}."
        ]
        if manifest.ancestors:
            lines.append("It continues an earlier model, whose steps are not shown.")
        heading = f"Training curves of the model tuned from {base}"
        chart = training_chart(history)
        return render_html("table.html", heading=heading, lines=lines, rows=[], chart=chart)

    def extract_metadata(self, data: TunedModel) -> dict[str, Any]:
        if data.is_foreign:
            return {}
        history = data.manifest.history
        metadata = {
            "base_model": data.manifest.base_model.model_dump(),
            "steps": len(history.losses),
            "training_seconds": round(sum(history.step_seconds), 1),
            "last_loss": history.losses[-1],
        }
        if history.learning_rate is not None:
            metadata["learning_rate"] = history.learning_rate
        for name, values in history.measures.items():
            metadata[f"last_{name}"] = values[-1]
        if history.validation:
            _, last_value = history.validation[-1]
            metadata[f"validation_{history.watched}"] = last_value
        return metadata


class CascadeMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (Cascade,)

    def preview(self, data: Cascade) -> str:
        summary = f"Below a confidence of {data.threshold:g}, {data.manifest.fallback} answers."
        return render_html("table.html", heading="The cascade", lines=[summary], rows=[])

    def extract_metadata(self, data: Cascade) -> dict[str, Any]:
        return {"threshold": data.threshold, "fallback": data.manifest.fallback}
