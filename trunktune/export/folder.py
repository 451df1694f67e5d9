"""Write an export beside its destination, check it, and only then move it into place."""

import json
import logging
import shutil
from dataclasses import replace
from pathlib import Path

from trunktune.answers.served_schema import served_schema
from trunktune.artifacts import MANIFEST
from trunktune.config import Device
from trunktune.contenders.model import Model
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.export.agreement import Agreement
from trunktune.export.card import Lineage, write_card
from trunktune.export.destination import (
    ADAPTER_NAMES,
    GGUF_NAMES,
    MERGED_NAMES,
    check_destination,
    check_names_are_free,
)
from trunktune.export.gguf.ollama import OllamaSetup, ollama_setup
from trunktune.export.gguf.server_check import compare_served
from trunktune.export.gguf.writing import GgufWriter
from trunktune.export.hugging_face import copy_base_files, find_nesting, write_folder
from trunktune.export.overlap import check_no_overlap, paths_read_by
from trunktune.export.served_template import served_template
from trunktune.export.serving_rules import ServingRules
from trunktune.export.staging import move_into_place, staging_folder
from trunktune.export.transformers_check import compare_with_evaluated
from trunktune.models.cascade import Cascade
from trunktune.models.exported import Export, ExportManifest, carried_files, cascade_files, describe
from trunktune.models.hardware import device_or_cpu, runnable_precision
from trunktune.models.stored import ModelSpec, TunedModel, is_adapter
from trunktune.runtime.local_files import report_full_disk

logger = logging.getLogger(__name__)


def export(
    model: TunedModel,
    prompts: Prompts,
    lineage: Lineage,
    destination: str | Path,
    device: Device = "auto",
    adapter_only: bool = False,
    *,
    force: bool = False,
    gguf: str | None = None,
    cascade: Cascade | None = None,
) -> Agreement:
    """Export to a folder or a URL that is new or holds an earlier export, and return the check.

    Without `force`, an export that fails its check leaves the destination as it was.
    `gguf` is the number type of a GGUF file, which is then written in place of the weights. Only
    a Hugging Face folder carries the `cascade`, as no other has a confidence.
    """
    destination = str(destination)
    check_no_overlap(destination, paths_read_by(model))
    check_destination(destination, overwrite=True)
    device = device_or_cpu(device)
    precision = runnable_precision(model.manifest.history.precision, device)
    evaluated = Model(model.path, precision=precision, device=device)
    model.check_files()
    if adapter_only:
        _check_has_usable_adapter(model)
    spec = evaluated.spec
    answer_files = evaluated.answer_type.export_files(spec.calibration)
    format_names = _names_for_format(adapter_only, gguf)
    carried = carried_files(model, is_gguf=bool(gguf))
    if gguf:
        cascade = None
    if cascade:
        carried |= cascade_files(cascade)
    check_names_are_free(destination, ["README.md", *carried, *answer_files, *format_names])
    rules = ServingRules.of(spec.format, prompts)
    template = served_template(spec.format, rules)
    gguf_writer = GgufWriter(spec, gguf, evaluated.token_limit, template, rules) if gguf else None
    ollama = ollama_setup(gguf_writer, evaluated) if gguf_writer else OllamaSetup()
    nesting = find_nesting(spec.base) if adapter_only else None

    with staging_folder(destination) as staging:
        folder = staging / "new"
        with report_full_disk(staging):
            weights = staging / "merged" if gguf_writer else folder
            write_folder(spec, weights, adapter_only, evaluated.token_limit, template)
            if not gguf_writer:
                copy_base_files(model.manifest.base_model, weights)
            check = compare_with_evaluated(weights, evaluated, prompts, nesting, rules)
            if gguf_writer:
                folder.mkdir()
                gguf_writer.write(weights, folder, lineage.name)
                if ollama.modelfile:
                    (folder / "Modelfile").write_text(ollama.modelfile, encoding="utf-8")
                served = compare_served(folder, gguf_writer, evaluated, prompts, check.precision)
                unenforced = _unenforced_rules(spec)
                served = replace(served, unenforced=unenforced, ollama_note=ollama.note)
                check = replace(check, served=served)
        if check.failed and not force:
            return check

        for name, content in answer_files.items():
            text = json.dumps(content, indent=1, ensure_ascii=False)
            (folder / name).write_text(text, encoding="utf-8")
        for name, source in carried.items():
            shutil.copyfile(source, folder / name)
        manifest = ExportManifest(
            model=lineage.name,
            version=lineage.version,
            agrees=check.agrees,
            check=check.result,
            complete=True,
            base_fingerprint=model.base_fingerprint if adapter_only else None,
            nesting=nesting,
            gguf=gguf,
            prompt_rules=model.prompt_rules,
            description=None if gguf else describe(model, folder, evaluated.token_limit),
        )
        card = write_card(
            folder, evaluated, lineage, manifest, rules, check.sentence(), ollama, cascade
        )
        files = sorted([MANIFEST, *(file.name for file in folder.iterdir())])
        Export.seal(folder, manifest.model_copy(update={"files": files}))
        # safetensors ignores the umask, so every file takes the permissions that the card got.
        for file in folder.iterdir():
            shutil.copymode(card, file)
        move_into_place(folder, destination)
    if cascade and cascade.manifest.examples:
        logger.warning(
            f"The export holds {cascade.manifest.examples:,} training examples in full, because "
            "its fallback has shots. Share it only with those who may read the training data."
        )
    return check


def _names_for_format(adapter_only: bool, gguf: str | None) -> tuple[str, ...]:
    """Return the names that the export may write, or that would be loaded in place of its files."""
    if gguf:
        return GGUF_NAMES
    return ADAPTER_NAMES if adapter_only else (*MERGED_NAMES, "adapter_config.json")


def _unenforced_rules(spec: ModelSpec) -> tuple[str, ...]:
    schema = spec.format.form.json_schema if spec.format.form else None
    return tuple(served_schema(schema).unenforced) if schema else ()


def _check_has_usable_adapter(model: TunedModel) -> None:
    if not is_adapter(model.weights):
        raise UserError(
            "Every weight of this version was trained, so it has no adapter. Export it without "
            "--adapter-only."
        )
    if model.bundled_base:
        raise UserError(
            "This adapter only fits the trained weights that it started from. Export it merged, "
            "without --adapter-only."
        )
