"""Print to the terminal."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from rich import box
from rich.console import Console
from rich.table import Table

from trunktune.runtime.printing import printable

# Markup is off because users' text is printed, and ViGGO's `name[...]` would be read as a style.
console = Console(markup=False, highlight=False, emoji=False)


def say(text: str = "", style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(warning, "yellow")


class TerminalHandler(logging.Handler):
    """Print trunktune's messages and ZenML's warnings. The dashboard still gets every line."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if "global active stack to default" in message:  # Every new store warns of this.
            return
        is_ours = record.name.split(".")[0] in ("trunktune", "steps", "zenml_glue")
        if is_ours or (record.name.startswith("zenml") and record.levelno == logging.WARNING):
            say(message, "yellow" if record.levelno >= logging.WARNING else None)


def new_table(*columns: str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def print_table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = new_table()
    for name in columns:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console.print(table)


@contextmanager
def reserved_stdout() -> Iterator[BinaryIO]:
    """Yield standard output for the caller alone, and send all other printing to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb") as reserved:
        os.dup2(2, 1)
        try:
            yield reserved
        finally:
            sys.stdout.flush()
            os.dup2(reserved.fileno(), 1)
