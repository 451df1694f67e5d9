"""`generate`: answer the records of a file, or chat."""

import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from cli.options import (
    INPUT_FILE,
    ConfigOptions,
    model_version_option,
    overwrite_option,
    table_output_option,
    with_config,
)
from cli.store import open_store, stored_model
from cli.terminal import reserved_stdout, say, warn
from trunktune.errors import UserError, suggestion

if TYPE_CHECKING:
    from trunktune.commands.generate.file_answers import FileAnswers
    from trunktune.commands.generate.model_answerer import ModelAnswerer
    from trunktune.commands.generate.teacher import Teacher
    from trunktune.flow.config_file import ConfigFile


@click.command()
@with_config
@model_version_option
@click.option("--input", "source", type=INPUT_FILE, help="The records to answer. Default: a chat.")
@table_output_option
@click.option("--by", "rival", metavar="RIVAL", help="Label the records with this rival's answers.")
@overwrite_option
def generate(
    options: ConfigOptions,
    version_name: str | None,
    source: Path | None,
    output: Path | None,
    rival: str | None,
    overwrite: bool,
) -> None:
    """Answer a file's records with a stored model, or chat with it."""
    # A rival may be about to write the config's data.
    file = options.read(data_is_read=False) if rival else options.read_for_stored_model()
    if output and not source:
        raise click.UsageError("--output needs --input, because a chat is not saved.")
    if rival and (version_name or not source):
        raise click.UsageError("--by needs --input, and cannot be combined with --version.")
    if not source:
        _chat(file, version_name)
        return
    from trunktune.commands.generate.journal import journal_path
    from trunktune.flow.input_files import input_files
    from trunktune.runtime.outputs import check_output

    # Only a journal can show that an existing file is this job's own.
    if output and not journal_path(output).exists():
        check_output(output, [source, *input_files(file)], overwrite)
    from trunktune.commands.generate.file_answers import FileAnswers

    # Treat SIGTERM like Ctrl-C, so that no unfinished file stays.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with reserved_stdout() as stdout:
        answerer = _load_teacher(file, rival) if rival else _load_answerer(file, version_name)
        answers = FileAnswers(file.parameters.data.for_input(source), answerer)
        warn(*answers.notes)
        if output:
            is_complete = _write_answers(answers, output, overwrite, input_files(file))
        else:
            is_complete = _print_answers(answers, stdout)
        if not is_complete:
            warn("Run the same command again to retry only the failed requests.")


def _write_answers(
    answers: "FileAnswers", output: Path, overwrite: bool, inputs: Iterable[Path]
) -> bool:
    """Write the output, and return whether a retry would change nothing."""
    from trunktune.commands.generate.output_file import write_answers

    try:
        written = write_answers(answers, output, overwrite, inputs)
    except KeyboardInterrupt:
        warn("The answers so far are saved. Run the same command again to resume.")
        raise
    earlier = f", {written.resumed:,} of them from the previous attempt" if written.resumed else ""
    say(f"Wrote {written.rows:,} answers to {output}{earlier}.")
    warn(*written.notes)
    return written.is_complete


def _print_answers(answers: "FileAnswers", stdout: BinaryIO) -> bool:
    """Print the rows as JSON Lines, and return whether a retry would change nothing."""
    from trunktune.data.io.writers import JsonLinesWriter

    answering = answers.answering()
    for rows in answering.batches():
        JsonLinesWriter(stdout, answers.shape).write(rows)
    warn(*answering.notes)
    return answering.is_complete


def _chat(file: "ConfigFile", version_name: str | None) -> None:
    """Answer typed messages. A model of a table asks for its columns, and keeps no history."""
    with reserved_stdout():
        model = stored_model(file, version_name)
        say("Type a message. An empty line starts a new chat, and Ctrl-D exits.", "dim")
    fields = model.columns or ["you"]
    messages: list[dict[str, str]] = []
    while True:
        try:
            typed = {name: input(f"{name}> " if sys.stdin.isatty() else "") for name in fields}
        except EOFError:
            return
        if not any(text.strip() for text in typed.values()):
            messages = []
            continue
        messages.append({"role": "user", "content": typed.get("you", "")})
        with reserved_stdout():
            (answer,) = model.predict([typed if model.columns else {"messages": messages}])
        messages.append({"role": "assistant", "content": answer["prediction"]})
        say(answer["prediction"])
        if answer.get("confidence") is not None:
            by_field = answer.get("field_confidence") or {}
            listing = ", ".join(f"{key} {value:.2f}" for key, value in by_field.items())
            say(f"confidence {answer['confidence']:.2f}" + (listing and f" ({listing})"), "dim")


def _load_answerer(file: "ConfigFile", version_name: str | None) -> "ModelAnswerer":
    model = stored_model(file, version_name)
    from trunktune.commands.generate.model_answerer import ModelAnswerer

    return ModelAnswerer(model, file.parameters.evaluation.max_new_tokens)


def _load_teacher(file: "ConfigFile", name: str) -> "Teacher":
    rivals = file.parameters.evaluation.rivals
    if name not in rivals:
        hint = suggestion(name, rivals) if rivals else "Add it there."
        raise UserError(f"--by: '{name}' is not among evaluation.rivals. {hint}")
    open_store()
    from trunktune.commands.generate.teacher import Teacher
    from zenml_glue.responses import response_cache_root, take_key_from_secrets

    if endpoint := rivals[name].endpoint:
        take_key_from_secrets(endpoint, file.run_options.get("secrets") or [])
    return Teacher(name, file.parameters, response_cache_root())
