"""Store tokenizers, tuned models and their cascades."""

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
        return render_html("table.html", lines=lines, rows=[], source=template)


class TunedModelMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (TunedModel,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def preview(self, data: TunedModel) -> str:
        from trunktune.reports.charts import training_chart  # matplotlib is slow to import.

        if data.is_foreign:
            summary = "This adapter was read from a folder, so it has no training history."
            return render_html("table.html", lines=[summary], rows=[])
        history = data.manifest.history
        summary = (
            f"{data.manifest.base_model.id} was trained for {len(history.losses):,} steps "
            f"on {history.describe_records(data.manifest.records)}."
        )
        return render_html("table.html", lines=[summary], rows=[], chart=training_chart(history))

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
        return render_html("table.html", lines=[summary], rows=[])

    def extract_metadata(self, data: Cascade) -> dict[str, Any]:
        return {"threshold": data.threshold, "fallback": data.manifest.fallback}
