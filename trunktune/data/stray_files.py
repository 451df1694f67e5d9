"""Look into the files of a data folder whose names do not say what they are.

One may be more data, which must not go unread. Or a command wrote it there, and it is no data.
"""

from collections.abc import Collection

from trunktune.data.addresses import data_suffix
from trunktune.data.cells import BadRecord
from trunktune.data.io import read_rows
from trunktune.data.io.data_file import DataFile
from trunktune.errors import UserError
from trunktune.runtime.outputs import is_summary

AUDIT_COLUMNS = ("origin", "split", "kind", "suggestion", "reason")
"""`audit` adds these to the columns of a suspect record."""


def is_own_output(file: DataFile) -> bool:
    """Return whether the file is a `--summary`, an audit, or answers without their references."""
    if data_suffix(file.name) == "json":
        with file.open_bytes() as stream:
            if is_summary(stream):
                return True
    columns = _first_columns(file)
    if columns is None:
        return False
    if not columns:
        return True  # An audit that found nothing has no records.
    return has_audit_columns(columns) or ("prediction" in columns and not file.is_header(columns))


def could_be_trained(file: DataFile, names_read: Collection[str]) -> bool:
    """Return whether the file has a format's columns, and none that a command added."""
    if data_suffix(file.name) == "txt":  # Any text would fit, such as a list of the labels.
        return any(data_suffix(name) == "txt" for name in names_read)
    columns = _first_columns(file) or []
    return (
        file.is_header(columns) and "prediction" not in columns and not has_audit_columns(columns)
    )


def has_audit_columns(columns: Collection[str]) -> bool:
    return all(name in columns for name in AUDIT_COLUMNS)


def _first_columns(file: DataFile) -> list[str] | None:
    """Return the columns of the first record, or None if it cannot be read."""
    try:
        for _, row in read_rows(file):
            return None if isinstance(row, BadRecord) else list(row)
    except UserError:
        return None
    return []
