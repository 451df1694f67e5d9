"""Write `serving.log`: each answered request with its response, as a record of `api_log`."""

import json
import logging
import os
import secrets
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trunktune.answers.decoding import Reply
from trunktune.commands.serve.monitoring import Metrics
from trunktune.commands.serve.routing import Outcome
from trunktune.data.addresses import is_url
from trunktune.errors import UserError

logger = logging.getLogger(__name__)


def prepare_log_folder(location: str) -> Path:
    """Make the folder, for this user alone, and see that it takes a file."""
    if is_url(location):
        raise UserError("serving.log must be a folder on this machine, or a mounted volume.")
    folder = Path(location).expanduser().absolute()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"serving.log: cannot write files in {folder}: {error.strerror}. Name another folder."
        ) from None
    return folder


class RequestLog:
    """Each server writes a file of its own for each day, so replicas may share the folder."""

    def __init__(self, location: str, metrics: Metrics) -> None:
        self._folder = prepare_log_folder(location)
        self._suffix = secrets.token_hex(4)
        self._metrics = metrics
        self._is_failing = False

    async def add(
        self,
        request: dict[str, Any],
        response: dict[str, Any],
        outcome: Outcome,
        record: Any = None,
    ) -> None:
        """Log one answer, or count that it was lost. `record` is what `/predict` was sent."""
        now = datetime.now(UTC)
        routing = response["trunktune"] | {
            "sampled": outcome.is_sampled,
            "model_answer": _answer_in(outcome.model_reply),
            "fallback_answer": _answer_in(outcome.fallback_reply),
        }
        if record is not None:
            routing["record"] = record
        deployment = outcome.deployment
        bodies = {"request": request, "response": response, "trunktune": routing}
        redacted = await deployment.redacting(lambda: deployment.redactor.value(bodies))
        entry = {"timestamp": now.isoformat(timespec="milliseconds"), **redacted}
        line = json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n"
        try:
            self._append(self._folder / f"{now:%Y-%m-%d}-{self._suffix}.jsonl", line)
        except OSError as error:
            self._metrics.log_failures.inc()
            if not self._is_failing:
                logger.warning(
                    f"Requests are not being logged to {self._folder}: {error.strerror}."
                )
            self._is_failing = True
        else:
            self._is_failing = False

    def _append(self, path: Path, line: bytes) -> None:
        """Open the file anew each time, so that it may be moved away. Leave no half of a line."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(path, "ab", buffering=0, opener=_open_privately) as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _answer_in(reply: Reply | None) -> str | None:
    """Return the reply's text, unless it is missing or truncated."""
    return reply.text if reply and reply.ending == "stop" else None
