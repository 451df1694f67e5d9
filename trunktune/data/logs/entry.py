"""One logged request with its reply, in the form that every vendor's module gives."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from trunktune.data.cells import is_blank, try_parse_structure
from trunktune.data.dates import read_numeric_time

Json = dict[str, Any]

# Each of these completes "left out 3 records".
FAILED = "whose request failed"
REFUSED = "whose reply is a refusal"
FILTERED = "whose reply a content filter stopped"
TRUNCATED = "whose reply is truncated"
UNANSWERED = "with no reply"
NO_CHAT = "with no chat request, such as embeddings or spans"

_SMALLEST_TIME = 10**8


@dataclass
class LoggedReply:
    """`messages` are in any form that `read_messages` takes. `problem` says why they are no use."""

    messages: list[Any] = field(default_factory=list)
    problem: str | None = None
    model: str = ""
    prompt_tokens: int | None = None
    answer_tokens: int | None = None
    time: datetime | None = None
    routing: Json = field(default_factory=dict)
    """What our own server added to its reply."""


@dataclass
class Entry:
    """`request` is the body that was sent. Attempts with one `request_id` are retries."""

    request: Json
    reply: LoggedReply
    time: Any = None
    """This is as the log spells it."""
    user: str = ""
    request_id: str = ""
    is_in_batch: bool = False
    train_only: bool = False
    record: Any = None
    """The record that our own server's `/predict` was sent."""


def decoded(cell: Any) -> Any:
    """Return the value in a cell. Exports write a body as JSON text, and some do that twice."""
    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(ValueError):
            cell = json.loads(cell)
    return try_parse_structure(cell)


def as_object(cell: Any) -> Json:
    """Return the object in a cell, or an empty one if it holds anything else."""
    value = decoded(cell)
    return value if isinstance(value, dict) else {}


def first_filled(fields: Json, *keys: str) -> Any:
    """Return the first of these values that is filled. A table has empty text for a missing one."""
    return next((fields[key] for key in keys if not is_blank(fields.get(key))), None)


def as_count(cell: Any) -> int | None:
    """Read a whole number, which a table holds as text."""
    try:
        return int(float(cell))
    except (TypeError, ValueError, OverflowError):
        return None


def as_time(cell: Any) -> datetime | None:
    """Read ISO 8601, or a time that is written as one number. A time without a zone is UTC."""
    with suppress(TypeError, ValueError):
        time = datetime.fromisoformat(cell.strip()) if isinstance(cell, str) else None
        # Python would also take ten or more digits for a date and a time without separators.
        if time and not cell.replace(".", "").strip().isdigit():
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    # A smaller number could be a spreadsheet's day, but in a log it is rather a duration.
    if (as_count(cell) or 0) >= _SMALLEST_TIME:
        with suppress(ValueError, OverflowError):
            return datetime.fromtimestamp(read_numeric_time(str(cell).strip()), UTC)
    return None
