"""`init`: write a config for the user's data, or the default config with its sample."""

import os
import re
import secrets
import shlex
import shutil
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import click

from cli.options import OUTPUT_FILE, ROOT
from cli.terminal import say, warn
from trunktune.errors import UserError

SAMPLE_MODEL_NAME = "game-talk"


@click.command()
@click.option("--data", metavar="SOURCE", help="Your data. Default: a bundled sample.")
@click.option(
    "--input", "inputs", metavar="COLUMN", multiple=True, help="A prompt column. May be repeated."
)
@click.option("--output", metavar="COLUMN", help="The column that holds the answer.")
@click.option("--model", metavar="ID", help="The base model. Default: a suitable SmolLM2.")
@click.option("--encoding", default="utf-8", show_default=True, help="The data's encoding.")
@click.option("--config", "path", type=OUTPUT_FILE, default="finetune.yaml", show_default=True)
def init(
    data: str | None,
    inputs: tuple[str, ...],
    output: str | None,
    model: str | None,
    encoding: str,
    path: Path,
) -> None:
    """Write a config that suits your data."""
    if data is None and (inputs or output):
        raise click.UsageError("--input and --output name columns of --data.")
    _check_new(path)
    if data is None:
        _init_with_sample(path, model)
        return
    from pydantic import ValidationError

    from trunktune.commands.init.draft import draft_config
    from trunktune.config import SourceConfig
    from trunktune.flow.config_file import check_source, resolve_paths, validation_messages
    from trunktune.runtime.outputs import write_text_output

    try:
        source = SourceConfig(
            source=resolve_paths(data, Path.cwd(), "data.source"), encoding=encoding
        )
    except ValidationError as error:
        raise UserError("--" + next(validation_messages(error))) from None
    check_source(source)
    location = os.path.relpath(source.source, path.resolve().parent) if source.is_local else data
    name = re.sub(r"\W+", "-", Path(data).name.partition(".")[0]).strip("-").lower() or "model"
    if model:
        model = resolve_paths(model, Path.cwd(), "base_model.id")
    schema_path = _unused_path(path, "schema.json")
    instructions_path = _unused_path(path, "instructions.md")
    draft = draft_config(
        source,
        location,
        schema_path.name,
        _unique(name),
        model,
        inputs,
        output,
        instructions_path.name,
    )
    if draft.schema:
        write_text_output(schema_path, draft.schema, inputs=(), overwrite=False)
    if draft.instructions:
        write_text_output(instructions_path, f"{draft.instructions}\n", inputs=(), overwrite=False)
        draft.notes.append(f"What data.drop leaves out is saved in {instructions_path}.")
    _write_config(path, draft.text, draft.notes, _export_folder(source.source))


def _export_folder(source: str) -> str:
    """Suggest a folder outside the data, since an export is refused inside it."""
    data = Path(source).resolve()
    is_inside = Path("model").resolve().is_relative_to(data)
    return os.path.relpath(f"{data}-model") if is_inside else "model"


def _init_with_sample(path: Path, model: str | None) -> None:
    from trunktune import load_config
    from trunktune.commands.init.draft import DEFAULT_MODEL, base_model_notes

    sample = path.parent / "samples" / "games"
    _check_new(sample)
    shutil.copytree(ROOT / "samples" / "games", sample)
    text = (ROOT / "configs" / "finetune.yaml").read_text(encoding="utf-8")
    text = text.replace("../samples/games", "samples/games")
    text = text.replace(f"name: {SAMPLE_MODEL_NAME}", f"name: {_unique(SAMPLE_MODEL_NAME)}")
    _write_config(path, text.replace(DEFAULT_MODEL, model or DEFAULT_MODEL))
    if model:
        warn(*base_model_notes(load_config(path)))


def _unique(name: str) -> str:
    """Add a random ending, because all the folders that use a ZenML store share its model names.

    Asking the store would not do: it learns of a name only when that config is first trained.
    """
    return f"{name}-{secrets.token_hex(4)}"


def _unused_path(config: Path, suffix: str) -> Path:
    """An earlier file may have been edited by hand, so a new one gets the next free name."""
    stems = chain([config.stem], (f"{config.stem}-{number}" for number in count(2)))
    paths = (config.with_name(f"{stem}.{suffix}") for stem in stems)
    return next(path for path in paths if not os.path.lexists(path))


def _check_new(path: Path) -> None:
    from trunktune.runtime.outputs import check_output

    if path.exists():
        raise UserError(f"{path} exists, and is not replaced. Name another path with --config.")
    check_output(path, inputs=())


def _write_config(path: Path, text: str, notes: Sequence[str] = (), export: str = "model") -> None:
    from trunktune.runtime.outputs import write_text_output

    write_text_output(path, text, inputs=(), overwrite=False)
    say(text)
    warn(*notes)
    config = shlex.quote(str(path))
    say(f"Wrote {path}. Next:", "bold")
    say(f"  trunktune audit --config {config} --output suspects.xlsx")
    say(f"  trunktune --config {config}")
    say(f"  trunktune serve --config {config}")
    say(f"  trunktune export --config {config} --output {shlex.quote(export)}")
