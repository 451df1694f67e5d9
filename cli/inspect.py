"""`inspect`: show what would be trained."""

from itertools import islice

import click

from cli.options import ConfigOptions, with_config
from cli.terminal import console, reserved_stdout, say, warn


@click.command()
@with_config
@click.option("--json", "as_json", is_flag=True, help="Print counts and token ids as JSON.")
@click.option("--limit", type=click.IntRange(0), default=3, help="Examples to show.  [default: 3]")
def inspect(options: ConfigOptions, as_json: bool, limit: int) -> None:
    """Show what would be trained, token by token."""
    file = options.read()
    from cli.starting_model import resolve_config
    from trunktune.commands.inspect import training_examples
    from trunktune.flow.prepare import prepare
    from trunktune.reports.token_view import tokens_view
    from trunktune.runtime.local_files import json_line

    with reserved_stdout() as stdout:
        config, start = resolve_config(file)
        samples = 0 if as_json else limit
        prepared = prepare(config, samples, start.model if start else None, only_reports=True)
        examples = list(islice(training_examples(prepared), limit))
        if as_json:
            counts = {"splits": prepared.counts, "lengths": prepared.tokens.manifest.lengths}
            stdout.write(json_line(counts | {"examples": examples, "notes": prepared.notes}))
            return
    console.print(tokens_view(prepared.tokens, with_omissions=False))
    for number, example in enumerate(examples, 1):
        for reward_model, text in example.get("reward_inputs", {}).items():
            say(f"\nWhat {reward_model} reads for prompt {number}", "bold")
            say(text)
    warn(*prepared.notes)
