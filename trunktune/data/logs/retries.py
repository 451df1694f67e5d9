"""Find the attempts at one request, so that it counts once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

RETRY_WINDOW = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class Attempt:
    """`digest` is a hash of the chat that was sent, and of the user who sent it."""

    digest: bytes
    time: datetime | None
    request_id: str
    is_usable: bool


def superseded(attempts: Sequence[Attempt]) -> Iterator[int]:
    """Yield the index of each attempt but a request's last usable one, or else its last."""
    indices_by_digest = defaultdict(list)
    for index, attempt in enumerate(attempts):
        indices_by_digest[attempt.digest].append(index)
    for indices in indices_by_digest.values():
        for request in _split_into_requests(indices, attempts):
            kept = max(reversed(request), key=lambda index: attempts[index].is_usable)
            yield from (index for index in request if index != kept)


def _split_into_requests(indices: list[int], attempts: Sequence[Attempt]) -> list[list[int]]:
    """The window opens at the first attempt, or a frequent question would never leave it."""

    def seconds(index: int) -> float:
        time = attempts[index].time
        return time.timestamp() if time else 0

    requests: list[list[int]] = []
    request_by_id: dict[str, list[int]] = {}
    for index in sorted(indices, key=seconds):
        attempt = attempts[index]
        opened = attempts[requests[-1][0]].time if requests else None
        if attempt.request_id in request_by_id:
            request = request_by_id[attempt.request_id]
        elif opened and attempt.time and attempt.time - opened <= RETRY_WINDOW:
            request = requests[-1]
        else:
            request = []
            requests.append(request)
        request.append(index)
        if attempt.request_id:
            request_by_id[attempt.request_id] = request
    return requests
