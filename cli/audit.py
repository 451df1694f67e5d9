"""`audit`: list the records to fix."""

from collections import Counter
from pathlib import Path

import click

from cli.options import ConfigOptions, overwrite_option, table_output_option, with_config
from cli.terminal import reserved_stdout, say, warn


@click.command()
@with_config
@table_output_option
@overwrite_option
def audit(options: ConfigOptions, output: Path | None, overwrite: bool) -> None:
    """List the records that are likely wrong, repeated or broken."""
    file = options.read()
    from trunktune.flow.input_files import input_files
    from trunktune.runtime.outputs import check_output

    if output:
        check_output(output, input_files(file), overwrite)
    from trunktune.commands.audit.suspects import audit_data
    from trunktune.data.io import writers

    with reserved_stdout() as stdout:
        result = audit_data(file.parameters)
        shape = writers.TableShape.of(result.suspects, last=result.added_columns)
        if output:
            writers.check_table_fits(output, shape)
            with writers.open_table_writer(output, shape, input_files(file), overwrite) as writer:
                writer.write(result.suspects)
            warn(*writer.notes)
        else:
            writers.JsonLinesWriter(stdout, shape).write(result.suspects)
        total = f"{shape.rows:,} of {result.records:,} records are suspect"
        kinds = Counter(row["kind"] for row in result.suspects).most_common()
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        say(f"{total}: {counts}." if kinds else f"{total}.")
        if output and kinds:
            say(f"{output} lists the most suspect first. Read on until most are false alarms.")
            say("Write the right answers under `answer`, and name the file in data.corrections.")
