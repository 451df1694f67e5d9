"""Tokenizers and tuned models."""

from typing import Any

from zenml.enums import ArtifactType

from materializers.folders import FolderMaterializer
from trunktune.models.stored import TunedModel
from trunktune.pages import render_page
from trunktune.pages.charts import training_chart
from trunktune.prompts.tokenizer import ChatTokenizer


class TokenizerMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (ChatTokenizer,)

    def preview(self, data: ChatTokenizer) -> str:
        lines = [f"Answers stop at the token ids {data.facts['stop_ids']}.", *data.facts["notes"]]
        template = (data.path / "chat_template.jinja").read_text(encoding="utf-8")
        return render_page("table.html", lines=lines, rows=[], source=template)


class TunedModelMaterializer(FolderMaterializer):
    ASSOCIATED_TYPES = (TunedModel,)
    ASSOCIATED_ARTIFACT_TYPE = ArtifactType.MODEL

    def preview(self, data: TunedModel) -> str:
        if not (history := data.facts.get("history")):
            return render_page("table.html", lines=["An adapter from a folder."], rows=[])
        line = (
            f"{data.facts['base_model']['id']} after {len(history['losses']):,} steps "
            f"on {history['examples']:,} records."
        )
        return render_page("table.html", lines=[line], rows=[], chart=training_chart(history))

    def extract_metadata(self, data: TunedModel) -> dict[str, Any]:
        if not (history := data.facts.get("history")):
            return {}
        return {
            "base_model": data.facts["base_model"],
            "steps": len(history["losses"]),
            "training_seconds": round(sum(history["step_seconds"]), 1),
            "last_loss": history["losses"][-1],
            **{f"last_{name}": values[-1] for name, values in history["measures"].items()},
            **{f"validation_{history['watched']}": v for _, v in history["validation"][-1:]},
        }
