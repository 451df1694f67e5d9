"""Find a column that `data.time_column` could name."""

import re
from collections.abc import Sequence
from itertools import islice

from trunktune.data.cells import BadRecord, as_text
from trunktune.data.dates import NUMBER, read_time
from trunktune.data.prompts import Prompts

RECORDS_READ = 200
MIN_FILLED_SHARE = 0.5
_NAME_OF_A_TIME = re.compile(r"date|time|day|created|received|sent|(\b|_)(at|ts)\b", re.IGNORECASE)


def find_date_column(prompts: Prompts, columns: Sequence[str]) -> str | None:
    """Return one of these columns that holds dates, preferring one whose name says so."""
    rows = [chat.rows[0] for chat in islice(prompts.conversations("train"), RECORDS_READ)]
    for column in sorted(columns, key=lambda name: not _NAME_OF_A_TIME.search(name)):
        cells = [text for row in rows if (text := as_text(row.get(column)).strip())]
        # An id or an amount may look like a serial number or a Unix time.
        is_numeric = all(map(NUMBER.fullmatch, cells))
        if is_numeric and not _NAME_OF_A_TIME.search(column):
            continue
        if len(cells) > MIN_FILLED_SHARE * len(rows) and all(map(_is_date, cells)):
            return column
    return None


def _is_date(text: str) -> bool:
    try:
        read_time(text)
    except BadRecord:
        return False
    return True
