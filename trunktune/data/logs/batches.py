"""Join the input, output and error files of OpenAI's and Anthropic's batches by `custom_id`."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from trunktune.data.cells import LeftOut, as_text
from trunktune.data.conversation import Row
from trunktune.data.logs.bodies import find_failure, find_reply, find_request
from trunktune.data.logs.entry import (
    FAILED,
    NO_CHAT,
    UNANSWERED,
    Entry,
    Json,
    LoggedReply,
    as_object,
    first_filled,
)
from trunktune.errors import UserError

_REQUEST_KEYS = ("body", "params")
_RESULT_KEYS = ("response", "result", "error")


@dataclass(frozen=True)
class Place:
    """Where a row is. `part` is the index of its file in the source."""

    part: int
    number: int
    name: str

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.name)

    def __str__(self) -> str:
        return f"{self.name}, row {self.number}"


def is_half(row: Row) -> bool:
    """Return whether a row is a request or a result, and not both in one."""
    has_result = any(key in row for key in _RESULT_KEYS)
    has_request = any(key in row for key in (*_REQUEST_KEYS, "request", "messages", "prompt"))
    if "custom_id" not in row or has_request == has_result:
        return False
    return any(as_object(row.get(key)) for key in (*_REQUEST_KEYS, *_RESULT_KEYS))


@dataclass
class _Request:
    place: Place
    body: Json | None
    reply: LoggedReply = field(default_factory=lambda: LoggedReply(problem=UNANSWERED))


class Batches:
    """Collects the halves in any order. Ids need to be unique only within a folder."""

    def __init__(self) -> None:
        self._requests: dict[str, dict[str, _Request]] = defaultdict(dict)
        self._results: list[tuple[str, Place, LoggedReply]] = []

    def add(self, place: Place, row: Row) -> None:
        custom_id = as_text(row["custom_id"])
        sent = first_filled(row, *_REQUEST_KEYS)
        if sent is None:
            self._results.append((custom_id, place, _reply_in(row)))
            return
        request = _Request(place, find_request(sent))
        # The failed requests of a batch are often sent again in another, under the same ids.
        earlier = self._requests[custom_id].setdefault(place.folder, request)
        if earlier.body != request.body:
            raise _ambiguous_id(custom_id, earlier.place, place)

    def entries(self) -> Iterator[tuple[Place, Entry | LeftOut | None]]:
        """Yield each request's entry, and None for a result that has become part of one."""
        for custom_id, place, reply in self._results:
            request = self._request_for(custom_id, place)
            if request is None:
                yield place, LeftOut("whose request is in no batch input file of the source")
                continue
            if request.reply.problem:
                request.reply = reply
            yield place, None
        for by_folder in self._requests.values():
            for request in by_folder.values():
                if request.body is None:
                    yield request.place, LeftOut(NO_CHAT)
                else:
                    yield request.place, Entry(request.body, request.reply, is_in_batch=True)

    def _request_for(self, custom_id: str, place: Place) -> _Request | None:
        by_folder = self._requests.get(custom_id, {})
        if place.folder in by_folder:
            return by_folder[place.folder]
        requests = list(by_folder.values())
        if len(requests) > 1:
            raise _ambiguous_id(custom_id, requests[0].place, requests[1].place)
        return requests[0] if requests else None


def _reply_in(row: Row) -> LoggedReply:
    response = row.get("response") or as_object(row.get("result")).get("message")
    return find_reply(response) or find_failure(response) or LoggedReply(problem=FAILED)


def _ambiguous_id(custom_id: str, first: Place, second: Place) -> UserError:
    return UserError(
        f"{first} and {second} are two requests with the custom_id '{custom_id:.60}', so their "
        "results cannot be told apart. Put each batch's input and output in a folder of its own."
    )
