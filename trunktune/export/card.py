"""Write an export's model card, which shows the prompt format but none of the data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunktune.contenders.contender import CANDIDATE
from trunktune.contenders.model import Model
from trunktune.contenders.remote import served_settings
from trunktune.data.patterns import columns_of, fill_pattern, only_column
from trunktune.data.personal.kinds import KINDS
from trunktune.data.provenance import FileRead, each_file, public_name, summarize_files
from trunktune.export import vllm
from trunktune.export.gguf.names import served_name
from trunktune.export.gguf.ollama import OllamaSetup
from trunktune.export.served_template import may_reason
from trunktune.export.serving_rules import ServingRules
from trunktune.metrics import metric_named
from trunktune.models.cascade import Cascade
from trunktune.models.exported import ExportManifest
from trunktune.models.loading import quantization_settings
from trunktune.models.model_class import auto_class_for, load_config
from trunktune.models.stored import is_adapter
from trunktune.runtime.pages import render_page

MAX_SHOWN_REQUEST_LENGTH = 4000


@dataclass(frozen=True)
class Lineage:
    """What the registry knows about a version. `scores` is keyed by contender, then by metric."""

    name: str
    version: str
    run_id: str
    scores: Mapping[str, Mapping[str, float]]
    verdict: str
    records: int | None = None
    """The size of the training split, which a model of release 9120280 does not know itself."""
    data_files: Sequence[FileRead] = ()


def request_settings(model: Model) -> dict[str, Any]:
    """Return the request of a GGUF export's card, without the model's name and the messages."""
    answer_prefix = model.prompter.encoder.answer_prefix
    return {"max_tokens": model.token_limit} | served_settings(model.answer_type, answer_prefix)


def write_card(
    folder: Path,
    model: Model,
    lineage: Lineage,
    export: ExportManifest,
    rules: ServingRules,
    check: str,
    ollama: OllamaSetup,
    cascade: Cascade | None = None,
) -> Path:
    """Write `README.md` and return its path. A GGUF export also gets its `request.json`."""
    manifest = model.stored.manifest
    pattern = rules.pattern
    name = served_name(lineage.name)
    messages = [{"role": "user", "content": _example_message(pattern, ollama.uses_our_template)}]
    if rules.needs_system:
        messages.insert(0, {"role": "system", "content": "Your system text"})
    request: dict[str, Any] = {"model": name, "messages": messages}
    if export.gguf:
        request |= request_settings(model)
    request_json = json.dumps(request, indent=1, ensure_ascii=False)
    if export.gguf:
        (folder / "request.json").write_text(request_json, encoding="utf-8")

    base = manifest.base_model
    base_is_local = Path(base.id).is_absolute()
    precision = manifest.history.precision
    settings = quantization_settings(base.quantization, precision) if base.quantization else {}
    adapter_only = is_adapter(folder)
    text = render_page(
        "trunktune.export",
        "card.md",
        lineage=lineage,
        candidate=CANDIDATE.name,
        metric_named=metric_named,
        base=base,
        base_name=Path(base.id).name if base_is_local else base.id,
        base_is_local=base_is_local,
        training=manifest.training,
        history=manifest.history,
        records=manifest.history.describe_records(manifest.records or lineage.records),
        data_summary=summarize_files(lineage.data_files),
        data_files=each_file(lineage.data_files),
        ancestors=[
            public_name(name) if Path(name).is_absolute() else name for name in manifest.ancestors
        ],
        adapter_only=adapter_only,
        beyond_vllm=vllm.unsupported_feature(folder) if adapter_only else None,
        max_lora_rank=vllm.max_lora_rank(folder) if adapter_only else None,
        ollama=ollama,
        cascade=cascade.manifest if cascade else None,
        model_class=None if export.gguf else _model_class(folder, model, export),
        marker_before_answer=_marker_before_answer(model, rules),
        quantization_arguments=", ".join(f"{key}={value!r}" for key, value in settings.items()),
        export=export,
        check=check,
        answer_type=model.answer_type,
        rules=rules,
        redacted=[KINDS[kind] for kind in model.redactor.kinds],
        breaks_markers=manifest.escapes,
        served_name=name,
        column=only_column(pattern),
        pattern=pattern,
        messages_json=json.dumps(messages, ensure_ascii=False),
        record_json=json.dumps(
            _example_record(messages, rules, manifest.columns), ensure_ascii=False
        ),
        has_confidence=model.answer_type.has_confidence and model.spec.calibration,
        request_json=request_json if len(request_json) <= MAX_SHOWN_REQUEST_LENGTH else "",
    )
    card = folder / "README.md"
    card.write_text(text, encoding="utf-8")
    return card


def _model_class(folder: Path, model: Model, export: ExportManifest) -> str:
    """Return the name of the transformers class that loads the folder."""
    if export.nesting:
        return export.nesting.served_class
    base = model.spec.base
    source = base if is_adapter(folder) else base.model_copy(update={"id": str(folder)})
    return str(auto_class_for(load_config(source)).__name__)


def _marker_before_answer(model: Model, rules: ServingRules) -> str:
    """Return the last marker that a reply may have before its answer, as a Python literal."""
    encoder = model.prompter.encoder
    markers = encoder.markers
    marker = markers.answer_start or (markers.reasoning_end if may_reason(encoder, rules) else "")
    return json.dumps(marker.strip(), ensure_ascii=False) if marker else ""


def _example_record(
    messages: list[dict[str, str]], rules: ServingRules, columns: Mapping[str, str]
) -> str | dict[str, Any]:
    """Return what `Model.predict` takes for the card's example. `columns` is `data.columns`."""
    if not rules.pattern:
        return {"messages": messages} if rules.needs_system else messages[-1]["content"]
    if not rules.needs_system and (column := only_column(rules.pattern)):
        return f"<{column}>"
    names = [*columns_of(rules.pattern), *filter(None, [columns.get("system")])]
    return {name: f"<{name}>" for name in names}


def _example_message(pattern: str | None, template_adds_format: bool) -> str:
    """Return a user's message, with `<column>` in place of each column's text."""
    if not pattern:
        return "Your message"
    if template_adds_format and (column := only_column(pattern)):
        return f"<{column}>"
    placeholders = {name: f"<{name}>" for name in columns_of(pattern)}
    return fill_pattern(pattern, placeholders, "user").content
