"""Find a file's data format and, for a table, the columns of the question and the answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from trunktune.config import PatternConfig, SourceConfig
from trunktune.data.cells import BadRecord, find_path, normalise_column, try_parse_structure
from trunktune.data.formats import FORMATS
from trunktune.data.formats.api_log import ApiLog
from trunktune.data.logs.source import ROWS_SEARCHED, is_log
from trunktune.data.reader import Reader
from trunktune.data.sources import open_source
from trunktune.errors import UserError, suggestion

_INPUT_NAMES = {"input", "question", "prompt", "query", "source", "original", "text", "sentence"}
_INPUT_NAMES |= {"message", "request", "review", "document"}
_OUTPUT_NAMES = {"output", "target", "answer", "response", "reply", "label", "category", "summary"}
_OUTPUT_NAMES |= {"correction", "corrected", "translation", "class", "sentiment"}
# Such a column is often only metadata, so it is the answer only if no other column may be.
_LABEL_SET_NAMES = {"labels", "tags", "intents", "topics", "categories"}


@dataclass(frozen=True)
class Layout:
    """A file's format. Only a table has the columns, of which the prompt leaves out `unused`.

    A file `is_ambiguous` if another format fits it as well. Then the config must name `format`.
    """

    format: str
    inputs: Sequence[str] = ()
    output: str | None = None
    unused: Sequence[str] = ()
    is_ambiguous: bool = False

    @property
    def has_pairs(self) -> bool:
        return FORMATS[self.format].holds_pairs

    @property
    def is_chained(self) -> bool:
        return bool(FORMATS[self.format].links)

    @property
    def is_log(self) -> bool:
        return self.format == ApiLog.name

    @property
    def patterns(self) -> PatternConfig:
        if self.output is None:
            return PatternConfig()
        lines = [f"{name}: {{{name}}}" for name in self.inputs]
        question = "\n".join(lines) if len(lines) > 1 else f"{{{self.inputs[0]}}}"
        return PatternConfig(input=question, output=f"{{{self.output}}}")


def find_layout(source: SourceConfig, inputs: Sequence[str], output: str | None) -> Layout:
    """Guess whatever `--input` and `--output` leave open."""
    reader = Reader(None, {}, PatternConfig())
    given = [*inputs, output] if output else inputs
    if _starts_with_log(source, reader, given):
        return Layout(ApiLog.name)

    def is_known(header: Sequence[str]) -> bool:
        names = set(map(normalise_column, header))
        if given:
            return all(find_path(name, names) for name in given)
        has_output = names & (_OUTPUT_NAMES | _LABEL_SET_NAMES)
        return bool(reader.recognise(header) or (names & _INPUT_NAMES and has_output))

    header = _read_header(source, is_known)
    if not is_known(header):  # Take the first full row, which skips a title above the table.
        header = _read_header(source, lambda row: len(row) > 1 and all(map(str.strip, row)))
    if not given and (format := reader.recognise(header)):
        guessed = reader.guess_format(header)
        return Layout(guessed or format, is_ambiguous=bool(guessed))

    table = _choose_columns(header, inputs, output)
    reader = replace(reader, patterns=table.patterns)
    if guessed := reader.guess_format(header):
        table = replace(table, format=guessed, is_ambiguous=True)
    elif (format := reader.recognise(header)) and FORMATS[format].links:
        table = replace(table, format=format)
    links = FORMATS[table.format].links or ()
    used = (*table.inputs, table.output)
    unused = [name for name in header if name not in used and normalise_column(name) not in links]
    return replace(table, unused=unused)


def _starts_with_log(source: SourceConfig, reader: Reader, given: Sequence[str]) -> bool:
    """With plain columns `given`, it is a table, whatever else its rows hold."""
    for part in open_source(source, lambda header: bool(reader.recognise(header)), []):
        first_rows = list(islice(part.rows, ROWS_SEARCHED))
        rows = [row for _, row in first_rows if not isinstance(row, BadRecord)]
        if not rows:
            continue
        if not is_log(first_rows, reader):
            return False
        for name in given:
            cells = (row[path[0]] for row in rows if (path := find_path(name, row)))
            if any(isinstance(try_parse_structure(cell), dict | list) for cell in cells):
                raise UserError(
                    f"{part.name} is an API log, and '{name}' is part of its HTTP bodies. Leave "
                    "out --input and --output, so that each request is read with its reply."
                )
        return not given
    return False


def _choose_columns(header: Sequence[str], inputs: Sequence[str], output: str | None) -> Layout:
    is_any_given = bool(inputs or output)
    inputs = [_resolve_column(name, header) for name in inputs]
    if output:
        output = _resolve_column(output, header)
    else:
        remaining = [name for name in header if name not in inputs]
        has_usual_name = not _OUTPUT_NAMES.isdisjoint(map(normalise_column, remaining))
        usual = _OUTPUT_NAMES if has_usual_name else _LABEL_SET_NAMES
        output = _guess_column(remaining, usual, is_any_given)
    if not inputs:
        remaining = [name for name in header if name != output]
        if question := _guess_column(remaining, _INPUT_NAMES, is_any_given):
            inputs = [question]
    if not inputs or not output or output in inputs:
        raise UserError(
            f"Which of the columns {header[:40]} hold the question, and which the answer? Name "
            "them with --input COLUMN (which may be repeated) and --output COLUMN."
        )
    for name in (*inputs, output):
        if "{" in name or "}" in name:
            raise UserError(f"A prompt cannot name the column '{name}'. Remove its braces.")
    return Layout("table", inputs, output)


def _read_header(source: SourceConfig, is_header: Callable[[Sequence[str]], bool]) -> list[str]:
    for part in open_source(source, is_header, []):
        for number, row in part.rows:
            if isinstance(row, BadRecord):
                raise UserError(f"{part.name}, row {number}: {row}")
            return [name for name in row if name]  # pandas' index column has no name.
    raise UserError(f"{source.source} is empty: it holds no records. Add some.")


def _resolve_column(name: str, header: Sequence[str]) -> str:
    """Return the column's name as the file spells it."""
    try:
        if path := find_path(name, header):
            return ".".join(path)
    except BadRecord as error:
        raise UserError(str(error)) from None
    raise UserError(f"There is no column '{name}'. {suggestion(name, header)}")


def _guess_column(columns: Sequence[str], usual: set[str], by_elimination: bool) -> str | None:
    if by_elimination and len(columns) == 1:
        return columns[0]
    matching = [column for column in columns if normalise_column(column) in usual]
    return matching[0] if len(matching) == 1 else None
