"""Write the export beside its place, check it, and only then move it there."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from trunktune.config import Device
from trunktune.data.prompts import Prompts
from trunktune.errors import UserError
from trunktune.export.card import Lineage, model_card
from trunktune.folders import MANIFEST, Folder
from trunktune.models.stored import Contender, TunedModel, is_adapter

if TYPE_CHECKING:
    from trunktune.export.check import Check


class Export(Folder):
    """A Hugging Face folder. The manifest marks it as one that may be replaced."""


def export(
    model: TunedModel,
    prompts: Prompts,
    lineage: Lineage,
    output: Path,
    device: Device = "auto",
    adapter_only: bool = False,
) -> "Check":
    from trunktune.export.check import compare_with_evaluated
    from trunktune.models.hardware import choose_device

    if adapter_only and not is_adapter(model.weights):
        raise UserError("Every weight of this version was trained, so it has no adapter.")
    if adapter_only and model.own_base:
        raise UserError("This adapter needs the weights that it started from. Export it merged.")
    precision = model.facts["history"]["precision"]
    if precision == "float16" and choose_device(device).type == "cpu":
        precision = "float32"
    contender = model.contender(precision, device)
    output = output.resolve()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        beside = tempfile.TemporaryDirectory(prefix=f".{output.name}-", dir=output.parent)
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error}") from None
    with beside:
        folder = Path(beside.name) / "new"
        _write_model(contender, folder, adapter_only)
        check = compare_with_evaluated(folder, contender, prompts)
        card = model_card(model, lineage, adapter_only, check.sentence())
        (folder / "README.md").write_text(card, encoding="utf-8")
        version = {"model": lineage.name, "version": lineage.version}
        Export.seal(folder, **version, agrees=check.agrees, complete=True)
        if output.exists():
            output.rename(Path(beside.name) / "old")
        folder.rename(output)
    return check


def _write_model(contender: Contender, folder: Path, adapter_only: bool) -> None:
    from transformers import GenerationConfig

    from trunktune.models.loading import load_tuned

    assert contender.weights
    shutil.copytree(contender.tokenizer.path, folder, ignore=shutil.ignore_patterns(MANIFEST))
    if adapter_only:
        shutil.copytree(contender.weights, folder, dirs_exist_ok=True)
    else:
        load_tuned(contender.base, contender.weights, dequantize=True).save_pretrained(folder)
    # Not the base model's settings: it was judged without sampling or a repetition penalty.
    stops = contender.tokenizer.facts["stop_ids"]
    GenerationConfig(eos_token_id=stops, pad_token_id=stops[0]).save_pretrained(folder)
